package model

import (
	"slices"
	"time"
)

// A Server is one of the processes that share a database.
type Server struct {
	// ID is new at each start.
	ID      string `json:"id"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	Version string `json:"version"`
	// Addresses are where nodes and clients reach it. Other servers also try Direct,
	// since those may be a balancer's.
	Addresses []string  `json:"addresses,omitempty"`
	Direct    []string  `json:"direct,omitempty"`
	StartedAt time.Time `json:"started_at"`
}

// A Roster lists the servers that live, oldest first.
type Roster struct {
	Servers []Server
	// Active is the id of the one that holds the lease, if any does.
	Active string
	// Epoch rises each time that a server becomes active.
	Epoch int64
}

// Addresses returns those of all the servers, the active one's first.
func (r Roster) Addresses() (all []string) {
	active, _ := r.ActiveServer()
	for _, server := range append([]Server{active}, r.Servers...) {
		for _, address := range server.Addresses {
			if !slices.Contains(all, address) {
				all = append(all, address)
			}
		}
	}
	return all
}

// ActiveServer returns the server that holds the lease.
func (r Roster) ActiveServer() (Server, bool) {
	if i := slices.IndexFunc(r.Servers, func(s Server) bool { return s.ID == r.Active }); i >= 0 {
		return r.Servers[i], true
	}
	return Server{}, false
}
