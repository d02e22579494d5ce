package model

import (
	"slices"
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

// Requirement returns what may be shown of d, given what names it without its secrets.
func (d Download) Requirement(describe func(Download) string) Requirement {
	signed := func(l S3Location) bool { return strings.Contains(string(l.URL), "?") }
	private := d.HuggingFace != nil && d.HuggingFace.Token != "" ||
		d.S3 != nil && (d.S3.AccessKeyID != "" || slices.ContainsFunc(d.S3.Locations, signed))
	return Requirement{Name: describe(d), Private: private}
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
