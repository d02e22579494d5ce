package flow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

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

func (c *converter) download(field string, r jobspec.Resource) model.Download {
	switch r.Type {
	case "HF":
		c.required(field+"repo", r.Repo)
		c.sourceName(field+"repo", r.Repo, func(repo string) error { _, _, err := ParseHubRepo(repo); return err })
		c.sourceName(field+"revision", r.Revision, CheckRevision)
		c.sourceFiles(field, r.Files, "")
		return model.Download{HuggingFace: &model.HFSource{Repo: r.Repo, Revision: r.Revision, Files: r.Files, Token: model.Secret(r.AccessToken)}}
	case "Ollama":
		c.required(field+"model", r.Model)
		c.sourceName(field+"model", r.Model, func(name string) error { _, err := ParseOllamaModel(name); return err })
		return model.Download{Ollama: &model.OllamaSource{Model: r.Model}}
	case "S3":
		return model.Download{S3: c.s3(field, r)}
	}
	c.refuseField(field+"type", "must be S3, HF or Ollama")
	return model.Download{}
}

// sourceName refuses a name that no node could fetch. An empty one is the caller's to judge.
func (c *converter) sourceName(field, name string, check func(string) error) {
	if c.anyNames || strings.TrimSpace(name) == "" || !c.settled(name) {
		return
	}
	if err := check(name); err != nil {
		c.refuseField(field, err.Error())
	}
}

// sourceFiles passes over any of the characters of lead at the start of a name.
func (c *converter) sourceFiles(field string, files []string, lead string) {
	for i, name := range files {
		c.sourceName(fmt.Sprintf("%sfiles[%d]", field, i), name, func(name string) error {
			_, err := LocalPath(strings.TrimLeft(name, lead))
			return err
		})
	}
}

func (c *converter) s3(field string, r jobspec.Resource) *model.S3Source {
	source := &model.S3Source{}
	if r.IAM != nil {
		c.sourceName(field+"IAM.REGION", r.IAM.Region, CheckRegion)
		source.Region, source.AccessKeyID, source.SecretAccessKey = r.IAM.Region, model.Secret(r.IAM.AccessKeyID), model.Secret(r.IAM.SecretAccessKey)
	}
	locate := func(field, address, bucket string, files []string) {
		if _, err := ParseS3URL(address); err != nil && c.settled(address) {
			c.refuseField(field+"url", err.Error())
		}
		if !strings.HasPrefix(address, "s3:") { // which names its own bucket
			c.sourceName(field+"bucket", bucket, CheckBucket)
		}
		c.sourceFiles(field, files, "/")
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
