//go:build vm

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/test/harness"
)

// Compiling each would take ten minutes. Resolving loads every package that it would compile.
func TestOlderReleasesResolve(t *testing.T) {
	tool, err := gobuild.Find(t.Context(), gobuild.Host{Environ: os.Environ()})
	harness.Must(t, err)
	for _, r := range []gobuild.Recipe{gobuild.Kubernetes("1.34.4"), gobuild.Kubernetes("1.35.4"), gobuild.Kubernetes("1.36.3"), gobuild.Etcd("3.6.17")} {
		pins, err := tool.Resolve(t.Context(), gobuild.Job{Dir: t.TempDir(), Count: func(meter.Count) {}}, r, tool.Version())
		harness.Must(t, err)
		companion := "k8s.io/client-go@v0" + strings.TrimPrefix(r.Version, "v1")
		if r.Name == "etcd" {
			companion = "go.etcd.io/etcd/api/v3@" + r.Version
		}
		if !slices.ContainsFunc(pins.Modules, func(m lock.Module) bool { return fmt.Sprint(m.Used) == companion }) {
			t.Errorf("%s %s is not built with %s", r.Name, r.Version, companion)
		}
	}
}
