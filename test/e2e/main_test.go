//go:build e2e || vm

// Package e2e tests the built programs on the real image. The tag e2e selects
// what every change must pass, and the tag vm what is too slow for that.
package e2e

import (
	"testing"

	"github.com/kiln/kiln/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
