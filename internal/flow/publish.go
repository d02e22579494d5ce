package flow

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

// maxPublished bounds the ports that one job publishes.
const maxPublished = 64

func publishedPorts(written []jobspec.PublishedPort) []model.PublishedPort {
	var ports []model.PublishedPort
	for _, p := range written {
		port := model.PublishedPort{HostPort: p.HostPort, Port: p.Port}
		if p.Address.IsValid() {
			port.Address = p.Address.String()
		}
		ports = append(ports, port)
	}
	return ports
}

// publish adds the ports that the file and the flags give for the job as a whole to
// those that its tasks have already. A flag replaces what the file says of its port.
func (c *compiler) publish(plan *model.Plan, file, flags []model.PublishedPort) {
	count := len(file) + len(flags)
	for i := range plan.Tasks {
		count += len(plan.Tasks[i].Published)
	}
	switch {
	case count == 0:
		return
	case count > maxPublished:
		c.refuse("publish", fmt.Sprintf("a job can publish at most %d ports, not %d", maxPublished, count))
		return
	case plan.Network == model.NetworkNone:
		c.refuse("publish", "a port cannot be published with the network none; drop one or the other")
		return
	}
	for _, port := range file {
		if task := c.servingTask(plan, "meta.berth.publish", port); task != nil {
			task.Published = append(task.Published, port)
		}
	}
	tasks := make([]*model.Task, len(flags))
	for i, port := range flags {
		if tasks[i] = c.servingTask(plan, "--publish", port); tasks[i] != nil {
			tasks[i].Published = slices.DeleteFunc(tasks[i].Published, func(p model.PublishedPort) bool { return p.Port == port.Port })
		}
	}
	for i, task := range tasks {
		if task != nil {
			task.Published = append(task.Published, flags[i])
		}
	}
	taken := map[uint16]bool{}
	for i := range plan.Tasks {
		for _, port := range plan.Tasks[i].Published {
			if taken[port.HostPort] {
				c.refuse("publish", fmt.Sprintf("the node's port %d is published twice; a job can use each once", port.HostPort))
			}
			taken[port.HostPort] = true
		}
	}
}

// servingTask returns the plan's only container, or else the only one that exposes the port.
func (c *compiler) servingTask(plan *model.Plan, field string, port model.PublishedPort) *model.Task {
	address, err := netip.ParseAddr(port.Address)
	if port.HostPort == 0 || port.Port == 0 || port.Address != "" && (err != nil || address.Zone() != "") {
		c.refuse(field, "takes ports from 1 to 65535, and an IP address or none")
		return nil
	}
	var containers, exposing []*model.Task
	for i := range plan.Tasks {
		task := &plan.Tasks[i]
		if runsContainer(task) {
			containers = append(containers, task)
		}
		if slices.ContainsFunc(task.Exposure.Ports, func(p model.Port) bool { return p.First <= port.Port && port.Port <= p.Last }) {
			exposing = append(exposing, task)
		}
	}
	switch {
	case len(containers) == 1:
		return containers[0]
	case len(exposing) == 1:
		return exposing[0]
	}
	c.refuse(field, fmt.Sprintf("cannot tell which op is meant, as %d expose port %d; give it in meta.berth.ops.ID.publish", len(exposing), port.Port))
	return nil
}
