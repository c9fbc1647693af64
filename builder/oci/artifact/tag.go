package artifact

import (
	"slices"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
)

// Arches returns those of Kiln's architectures for which an index has an entry.
func Arches(doc oci.Document) []string {
	entries, _, _ := doc.Children() // What is no index lists nothing.
	return slices.DeleteFunc([]string{"amd64", "arm64"}, func(arch string) bool {
		return !slices.ContainsFunc(entries, func(d v1.Descriptor) bool { return d.Platform != nil && d.Platform.Architecture == arch })
	})
}
