package flow

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

const (
	ollamaStore = "/root/.ollama/models"
	// maxDownloads keeps those that share a path within one overlay mount.
	maxDownloads = 64
)

// downloads allows several at one path, where they are merged.
func (c *converter) downloads(resources []jobspec.Resource, volumes []model.VolumeMount) []model.DownloadMount {
	if len(resources) > maxDownloads {
		c.refuseField("resources", fmt.Sprintf("an op can have at most %d; list several files in one", maxDownloads))
		return nil
	}
	var mounts []model.DownloadMount
	for i, r := range resources {
		field := fmt.Sprintf("resources[%d]", i)
		if r.Placeholder != nil {
			if !c.deferred || !hasLiteral(r.Placeholder.Literal) {
				c.refuseField(field, "is not a resource or a literal that Berth can replace")
			}
			continue
		}
		// Ollama fails on a store that it cannot write to.
		m := model.DownloadMount{Download: c.download(field+".", r), Writable: r.AllowWrite || r.Type == "Ollama"}
		if m.Ollama != nil {
			r.Target = cmp.Or(r.Target, ollamaStore)
		}
		m.Path = c.directory(field+".target", r.Target)
		if slices.ContainsFunc(volumes, func(v model.VolumeMount) bool { return v.Path == m.Path }) {
			c.refuseField(field+".target", "a volume is already mounted there; choose another path")
		}
		mounts = append(mounts, m)
	}
	return mounts
}

// Download converts a resource that has no literals and needs no target.
func Download(r jobspec.Resource) (model.Download, error) {
	c := converter{refusals: &refusals{}}
	return c.download("", r), c.err()
}

func (c *converter) download(field string, r jobspec.Resource) model.Download {
	switch r.Type {
	case "HF":
		c.required(field+"repo", r.Repo)
		return model.Download{HuggingFace: &model.HFSource{Repo: r.Repo, Revision: r.Revision, Files: r.Files, Token: model.Secret(r.AccessToken)}}
	case "Ollama":
		c.required(field+"model", r.Model)
		return model.Download{Ollama: &model.OllamaSource{Model: r.Model}}
	case "S3":
		return model.Download{S3: c.s3(field, r)}
	}
	c.refuseField(field+"type", "must be S3, HF or Ollama")
	return model.Download{}
}

func (c *converter) s3(field string, r jobspec.Resource) *model.S3Source {
	source := &model.S3Source{}
	if r.IAM != nil {
		source.Region, source.AccessKeyID, source.SecretAccessKey = r.IAM.Region, model.Secret(r.IAM.AccessKeyID), model.Secret(r.IAM.SecretAccessKey)
	}
	locate := func(field, address, bucket string, files []string) {
		u, err := url.Parse(address)
		if c.settled(address) && (err != nil || u.Host == "" || !slices.Contains([]string{"s3", "http", "https"}, u.Scheme)) {
			c.refuseField(field+"url", "must be s3://bucket/prefix or an https address")
		}
		source.Locations = append(source.Locations, model.S3Location{URL: model.Secret(address), Bucket: bucket, Files: files})
	}
	switch {
	case r.URL != "":
		locate(field, r.URL, r.Bucket, r.Files)
	case len(r.Buckets) == 0:
		c.refuseField(field+"url", "an S3 resource needs url or buckets")
	default:
		for i, b := range r.Buckets {
			locate(fmt.Sprintf("%sbuckets[%d].", field, i), b.URL, "", b.Files)
		}
	}
	return source
}
