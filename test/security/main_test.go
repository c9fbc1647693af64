//go:build cluster

// Package security shows, on real nodes, what a cluster refuses with the default settings and what still works.
package security

import (
	"testing"

	"github.com/kiln/kiln/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
