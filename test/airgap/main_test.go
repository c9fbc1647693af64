//go:build cluster

// Package airgap carries real images through real registries and bundles.
package airgap

import (
	"testing"

	"github.com/kiln/kiln/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
