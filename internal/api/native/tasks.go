package native

import (
	"math"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/model"
)

func secretUses(wire []*berthv1.SecretUse) []model.SecretUse {
	var uses []model.SecretUse
	for _, u := range wire {
		uses = append(uses, model.SecretUse{
			Secret: u.GetSecret(), Key: u.GetKey(), Env: u.GetEnv(), Path: u.GetPath(), Mode: u.GetMode(), Optional: u.GetOptional(),
		})
	}
	return uses
}

func wireSecretUses(uses []model.SecretUse) []*berthv1.SecretUse {
	var wire []*berthv1.SecretUse
	for _, u := range uses {
		wire = append(wire, &berthv1.SecretUse{Secret: u.Secret, Key: u.Key, Env: u.Env, Path: u.Path, Mode: u.Mode, Optional: u.Optional})
	}
	return wire
}

// publishedPorts leaves one that is out of range as the zero value, which the core refuses.
func publishedPorts(wire []*berthv1.PublishedPort) []model.PublishedPort {
	ports := make([]model.PublishedPort, len(wire))
	for i, p := range wire {
		if max(p.GetHostPort(), p.GetPort()) <= math.MaxUint16 {
			ports[i] = model.PublishedPort{Address: p.GetAddress(), HostPort: uint16(p.GetHostPort()), Port: uint16(p.GetPort())}
		}
	}
	return ports
}

func wirePublishedPorts(ports []model.PublishedPort) []*berthv1.PublishedPort {
	var wire []*berthv1.PublishedPort
	for _, p := range ports {
		wire = append(wire, &berthv1.PublishedPort{Address: p.Address, HostPort: uint32(p.HostPort), Port: uint32(p.Port)})
	}
	return wire
}
