package jobspec

import (
	"slices"
	"strings"
)

// Requirements are the images and resources that a pool's nodes keep at hand,
// in the shape in which a Nosana market lists them.
type Requirements struct {
	Images []RequiredImage
	// Resources have no Target and no Placeholder.
	Resources []Resource
}

// A RequiredImage is an item of required_images. Auth is nil if it is a bare name.
type RequiredImage struct {
	Name string
	Auth *DockerAuth
}

// RequirementsOptions adjust [ParseRequirements].
type RequirementsOptions struct {
	// IgnoreUnknown passes over unknown keys. It is for a market's answer, which
	// may gain some at any time.
	IgnoreUnknown bool
}

const requirementKeys = "required_images required_remote_resources"

// ParseRequirements reads required_images and required_remote_resources from a
// file in any form that [Parse] takes. A null is read as an absent value. The
// result is nil if any of the problems is an error.
func ParseRequirements(data []byte, opts RequirementsOptions) (*Requirements, Problems) {
	d := &requirementsDecoder{ignoreUnknown: opts.IgnoreUnknown}
	var list *Requirements
	if root := read(data, &d.report); root != nil {
		list = d.requirements(root)
	}
	if d.errors > 0 {
		list = nil
	}
	problems := d.sorted()
	for i := range problems {
		if problems[i].Message == emptyFile {
			problems[i].Message = "the file is empty; it needs required_images or required_remote_resources"
		}
	}
	return list, problems
}

type requirementsDecoder struct {
	decoder
	ignoreUnknown bool
}

// trim drops the members of an object that are null or to be ignored.
func (d *requirementsDecoder) trim(n *node, known string) {
	if n.is(kindObject) {
		n.children = slices.DeleteFunc(n.children, func(member *node) bool {
			if !slices.Contains(strings.Fields(known), member.key) {
				return d.ignoreUnknown
			}
			return member.kind == kindNull
		})
	}
}

func (d *requirementsDecoder) requirements(root *node) *Requirements {
	listed := root.get("required_images") != nil || root.get("required_remote_resources") != nil
	d.trim(root, requirementKeys)
	if !root.is(kindObject) || !listed && len(root.children) == 0 {
		d.errorf(root, "must be an object with required_images or required_remote_resources")
		return nil
	}
	d.object(root, "", requirementKeys)
	list := &Requirements{}
	for _, item := range d.list(root.get("required_images")) {
		list.Images = append(list.Images, d.requiredImage(item))
	}
	for _, item := range d.list(root.get("required_remote_resources")) {
		list.Resources = append(list.Resources, d.requiredResource(item))
	}
	return list
}

func (d *requirementsDecoder) requiredImage(n *node) RequiredImage {
	if n.is(kindString) {
		return RequiredImage{Name: n.text}
	}
	if !n.is(kindObject) {
		d.mismatch(n, "a string or an object with a name")
		return RequiredImage{}
	}
	d.trim(n, "name server username password")
	d.object(n, "name", "server username password")
	return RequiredImage{Name: d.text(n.get("name")), Auth: &DockerAuth{
		Server: d.text(n.get("server")), Username: d.text(n.get("username")), Password: Secret(d.text(n.get("password"))),
	}}
}

// requiredResource reshapes an entry into a job's resource, and reads that.
func (d *requirementsDecoder) requiredResource(n *node) Resource {
	if !d.expect(n, kindObject) {
		return Resource{}
	}
	if kind := n.get("type"); kind != nil {
		d.trim(n, "type "+map[string]string{
			"S3": "url allowWrite IAM files bucket buckets", "HF": "url repo revision files accessToken", "Ollama": "model",
		}[kind.text])
		if url := n.get("url"); kind.text == "HF" && url != nil && n.get("repo") == nil {
			url.key = "repo"
		} else if kind.text == "HF" {
			n.children = slices.DeleteFunc(n.children, func(member *node) bool { return member == url })
		}
	}
	// A target means nothing here, but lets a job's resource be pasted as it is.
	n.children = slices.DeleteFunc(n.children, func(member *node) bool { return member.key == "target" })
	n.children = append(n.children, &node{kind: kindString, parent: n, key: "target", at: n.at})
	return d.resource(n)
}
