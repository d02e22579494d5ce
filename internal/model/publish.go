package model

import "slices"

// A PublishedPort leads from a TCP port of the node to one of a task.
type PublishedPort struct {
	// Address is an IP address of the node. Empty is all of them.
	Address  string `json:"address,omitempty"`
	HostPort uint16 `json:"hostPort"`
	Port     uint16 `json:"port"`
}

// HostPorts returns the node's ports that the plan publishes, in order.
func (p *Plan) HostPorts() []uint16 {
	var ports []uint16
	for i := range p.Tasks {
		for _, published := range p.Tasks[i].Published {
			ports = append(ports, published.HostPort)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}
