package model

import "time"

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

// Stock is how far a node has got with its pool's requirements.
type Stock struct {
	Items []StockItem
	// MarketFetchedAt is when the market's list was last read, and MarketError why
	// the latest try failed.
	MarketFetchedAt time.Time
	MarketError     string
}

// A StockItem is one requirement on a node.
type StockItem struct {
	// Name is an image's name or a download's description, without secrets.
	Name       string
	Image      bool
	FromMarket bool
	Ready      bool
	Progress   Progress
	Error      string
}
