//go:build cluster

// Package health breaks running nodes in the container lab, and sees that Kiln says so and that they mend.
package health

import (
	"testing"

	"github.com/kiln/kiln/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
