package bundle

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/manifests"
)

// ContainerItem holds the image or other artifact that ref names, whose manifest is root.
// One named by a tag alone loses the platforms that no node has, and so gets another digest.
func ContainerItem(ref string, root oci.Document, src oci.Source, arches []string) (Item, error) {
	names, err := registry.Names(ref)
	if err != nil {
		return Item{}, err
	}
	origin, rest, _ := strings.Cut(names[0], "/")
	rest, _, _ = strings.Cut(rest, "@")
	path, tag, _ := strings.Cut(rest, ":")
	origin = strings.ToLower(origin)
	item := Item{Entry{Kind: Container, Repository: folderOf(origin) + "/" + path, Tag: tag, Origin: origin}, root, src}
	if strings.Contains(ref, "@") || !root.IsIndex() {
		return item, nil
	}
	var index v1.Index
	if err := json.Unmarshal(root.Data, &index); err != nil {
		return Item{}, err
	}
	all := len(index.Manifests)
	index.Manifests = slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool {
		return d.Platform != nil && (d.Platform.OS != "linux" || !slices.Contains(arches, d.Platform.Architecture))
	})
	switch len(index.Manifests) {
	case 0:
		err = manifests.Inputf("it has no image for Linux on %s; name another", strings.Join(arches, " or "))
	case all:
	default:
		item.Root.Data, err = json.Marshal(index)
	}
	return item, err
}

var notInFolder = regexp.MustCompile(`[^a-z0-9.-]+`)

// folderOf is where an origin's images are kept, so that two registries' names cannot collide.
func folderOf(origin string) string {
	return strings.Trim(notInFolder.ReplaceAllString(origin, "_"), "_")
}

// Mirrors returns the cluster.registries that send every pull to base, the URL that the bundle's repositories are below.
func (f *File) Mirrors(base string) map[string]manifests.Registry {
	all := map[string]manifests.Registry{manifests.AnyRegistry: {Mirrors: []string{base}, MirrorsOnly: true}}
	for _, e := range f.Entries {
		if e.Kind == Container {
			all[e.Origin] = manifests.Registry{Mirrors: []string{base + "/" + folderOf(e.Origin)}, MirrorsOnly: true}
		}
	}
	return all
}
