//go:build cluster

// Package faults breaks real clusters in the container lab while they form.
package faults

import (
	"testing"

	"github.com/kiln/kiln/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
