package model

import (
	"net/url"
	"path"
	"strings"
	"time"
)

// A Pool is a group of nodes, with what they keep at hand. It may hold
// credentials, so it is stored sealed.
type Pool struct {
	Name     string       `json:"name"`
	Required Requirements `json:"required,omitzero"`
	// Market, if set, is a URL that lists further requirements.
	Market Secret `json:"market,omitempty"`
}

// Requirements are what a node fetches ahead of work and does not prune.
type Requirements struct {
	Images    []RequiredImage `json:"images,omitempty"`
	Downloads []Download      `json:"downloads,omitempty"`
}

// A RequiredImage is private if it has a Credential.
type RequiredImage struct {
	Name       string      `json:"name"`
	Credential *Credential `json:"credential,omitempty"`
}

// A Requirement is what may be shown of a required image or download.
type Requirement struct {
	Name  string
	Image bool
	// Private says that it has credentials.
	Private bool
}

// Requirement returns what may be shown of i.
func (i RequiredImage) Requirement() Requirement {
	return Requirement{Name: i.Name, Image: true, Private: i.Credential != nil}
}

// Requirement returns what may be shown of d.
func (d Download) Requirement() (r Requirement) {
	switch {
	case d.HuggingFace != nil:
		r.Name = strings.TrimSuffix("HF "+d.HuggingFace.Repo+"@"+d.HuggingFace.Revision, "@")
		r.Private = d.HuggingFace.Token != ""
	case d.Ollama != nil:
		r.Name = "Ollama " + d.Ollama.Model
	case d.S3 != nil:
		r.Name, r.Private = "S3", d.S3.AccessKeyID != ""
		for _, l := range d.S3.Locations {
			if u, err := url.Parse(string(l.URL)); err == nil {
				r.Name += " " + u.Scheme + "://" + path.Join(u.Host, u.Path, l.Bucket)
				r.Private = r.Private || u.User != nil || u.RawQuery != ""
			}
		}
	}
	return r
}

// A StockState says how far a node has got with one requirement, or with all.
type StockState string

// What has failed is tried again.
const (
	StockFetching StockState = "fetching"
	StockReady    StockState = "ready"
	StockFailed   StockState = "failed"
)

// Stock is how far a node has got with its pool's requirements.
type Stock struct {
	Items []StockItem
	// Market is empty if the pool has none. MarketReadAt is when its list was last
	// read, and MarketError why the latest try failed.
	Market       StockState
	MarketReadAt time.Time
	MarketError  string
	// Below MinFreeDisk bytes of FreeDisk, the node evicts.
	FreeDisk, MinFreeDisk int64
}

// State is fetching until everything has been tried, and then failed if anything has.
func (s Stock) State() StockState {
	found := map[StockState]bool{s.Market: true}
	for _, item := range s.Items {
		found[item.State] = true
	}
	switch {
	case found[StockFetching]:
		return StockFetching
	case found[StockFailed]:
		return StockFailed
	}
	return StockReady
}

// A StockItem is one requirement on a node.
type StockItem struct {
	Requirement
	FromMarket bool
	State      StockState
	Progress   Progress
	Error      string
}

// Pruned is what a node has deleted: images by name, and downloads by description.
type Pruned struct {
	Images, Downloads []string
	Freed             int64
}
