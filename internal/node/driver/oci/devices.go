package oci

import "github.com/opencontainers/runtime-spec/specs-go"

// STUB
func (d *Driver) injectDevices(spec *specs.Spec, names []string) error { return nil }
