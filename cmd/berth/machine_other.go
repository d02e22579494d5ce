//go:build !linux

package main

import "github.com/berth/berth/internal/cli"

func thisMachine() cli.Machine { return nil }
