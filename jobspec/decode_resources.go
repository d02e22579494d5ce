package jobspec

func (d *decoder) resources(n *node) []Resource {
	var resources []Resource
	for _, item := range d.list(n) {
		switch {
		case item.kind == kindString && item.text == "__remove-if-empty__":
		case item.get("__spread__") != nil:
			resources = append(resources, Resource{Placeholder: d.spread(item)})
		default:
			resources = append(resources, d.resource(item))
		}
	}
	return resources
}

func (d *decoder) resource(n *node) Resource {
	r := Resource{Type: d.variant(n, "S3", "HF", "Ollama")}
	switch r.Type {
	case "S3":
		d.s3(n, &r)
	case "HF":
		d.object(n, "type target repo", "revision files accessToken")
		r.Repo = d.text(n.get("repo"))
		r.Revision = d.text(n.get("revision"))
		r.Files = d.texts(n.get("files"))
		r.AccessToken = Secret(d.text(n.get("accessToken")))
	case "Ollama":
		d.object(n, "type model", "target")
		r.Model = d.text(n.get("model"))
	}
	r.Target = d.text(n.get("target"))
	return r
}

func (d *decoder) s3(n *node, r *Resource) {
	d.object(n, "type target", "url allowWrite IAM files bucket buckets")
	r.URL = d.text(n.get("url"))
	r.AllowWrite = d.boolean(n.get("allowWrite"))
	r.Files = d.texts(n.get("files"))
	r.Bucket = d.text(n.get("bucket"))
	for _, b := range d.list(n.get("buckets")) {
		d.object(b, "url", "files")
		r.Buckets = append(r.Buckets, Bucket{URL: d.text(b.get("url")), Files: d.texts(b.get("files"))})
	}
	if iam := n.get("IAM"); d.object(iam, "REGION ACCESS_KEY_ID SECRET_ACCESS_KEY", "") {
		r.IAM = &IAM{
			Region:          d.text(iam.get("REGION")),
			AccessKeyID:     d.text(iam.get("ACCESS_KEY_ID")),
			SecretAccessKey: Secret(d.text(iam.get("SECRET_ACCESS_KEY"))),
		}
	}

	chosen := ""
	for _, key := range []string{"files", "bucket", "buckets"} {
		if member := n.get(key); member != nil && chosen != "" {
			d.add(member.keyAt, member, false, "cannot stand beside "+chosen+"; keep one of files, bucket and buckets")
		} else if member != nil {
			chosen = key
		}
	}
	if n.get("url") == nil && n.get("buckets") == nil {
		d.warnf(n, "has nothing to fetch; add url or buckets")
	}
}
