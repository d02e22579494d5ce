package model

// A Download is data that a node fetches into its cache: one of a job
// definition's "resources". Exactly one of its sources is set.
type Download struct {
	S3          *S3Source     `json:"s3,omitempty"`
	HuggingFace *HFSource     `json:"huggingFace,omitempty"`
	Ollama      *OllamaSource `json:"ollama,omitempty"`
}

// An S3Source is one or more places in S3-compatible stores, merged into one directory.
type S3Source struct {
	Locations []S3Location `json:"locations"`
	Region    string       `json:"region,omitempty"`
	// Without an AccessKeyID, requests are anonymous.
	AccessKeyID     Secret `json:"accessKeyID,omitempty"`
	SecretAccessKey Secret `json:"secretAccessKey,omitempty"`
}

// An S3Location is everything below a prefix, or only Files.
type S3Location struct {
	// URL is s3://bucket/prefix or an http(s) address. With Bucket it is the
	// store's endpoint. Its query may be a credential.
	URL    Secret   `json:"url"`
	Bucket string   `json:"bucket,omitempty"`
	Files  []string `json:"files,omitempty"`
}

// An HFSource is a Hugging Face repository, or only Files of it.
type HFSource struct {
	Repo string `json:"repo"`
	// Revision is "main" if empty.
	Revision string   `json:"revision,omitempty"`
	Files    []string `json:"files,omitempty"`
	Token    Secret   `json:"token,omitempty"`
}

// An OllamaSource is a model, as "name:tag", laid out as Ollama's own store.
type OllamaSource struct {
	Model string `json:"model"`
}

// A DownloadMount puts a download at an absolute path. What a container writes
// to a Writable one stays with that container.
type DownloadMount struct {
	Download
	Path     string `json:"path"`
	Writable bool   `json:"writable,omitempty"`
}
