package containerd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	// loadedDir is an OCI layout of the images that were loaded by hand, without their layers.
	loadedDir = "/var/lib/kiln/loaded"
	// pulledFrom labels a blob before any image names it, if a registry has sent it.
	pulledFrom = "containerd.io/distribution.source."
)

// Preloaded is an image that came from no registry: it is baked, or was loaded by hand.
type Preloaded struct {
	Name string
	// ID is the digest of its configuration, by which the kubelet knows it.
	ID string

	byHand bool
	target oci.Descriptor
	// documents are its index, manifest and configuration, by their paths in a layout.
	documents map[string][]byte
}

func ctr(ctx context.Context, args ...string) (string, error) {
	out, err := host.Command{Args: append([]string{"ctr", "-n", "k8s.io"}, args...)}.Output(ctx)
	return string(out), err
}

// WatchImages calls changed whenever an image comes or goes, until containerd stops.
func WatchImages(ctx context.Context, changed func()) error {
	_, err := host.Command{Args: []string{"ctr", "events", `topic~="^/images/"`}, Line: func(string) { changed() }}.Output(ctx)
	return err
}

// ListPreloaded also notes those that were loaded by hand, for a rebuild of the store.
func ListPreloaded(ctx context.Context, baked osimage.Contents) ([]Preloaded, error) {
	// In this order, no image is seen before its label.
	images, errImages := ctr(ctx, "images", "list")
	blobs, errBlobs := ctr(ctx, "content", "list")
	if err := errors.Join(errImages, errBlobs); err != nil {
		return nil, err
	}
	all := preloadedOf(images, blobs, rootInUse()+contentDir, baked)
	index, files := oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}}, map[string][]byte{}
	for _, p := range all {
		if p.byHand {
			index.Manifests = append(index.Manifests, p.target)
			for name, text := range p.documents {
				files[filepath.Join(loadedDir, name)] = text
			}
		}
	}
	var err error
	if len(files) > 0 {
		files[loadedDir+"/index.json"], err = json.Marshal(index)
	}
	return all, errors.Join(err, host.MirrorFiles(loadedDir, files))
}

func preloadedOf(ctrImages, ctrBlobs, content string, baked osimage.Contents) (all []Preloaded) {
	neverPulled := map[string]bool{}
	for line := range strings.Lines(ctrBlobs) {
		// DIGEST SIZE AGE LABELS
		if f := strings.Fields(line); len(f) > 0 {
			neverPulled[f[0]] = !strings.Contains(line, pulledFrom)
		}
	}
	for line := range strings.Lines(ctrImages) {
		// REF TYPE DIGEST ... LABELS
		f := strings.Fields(line)
		if len(f) < 4 || strings.HasPrefix(f[0], "sha256:") {
			continue
		}
		isBaked := slices.ContainsFunc(baked.Images, func(c osimage.Container) bool { return c.Digest == f[2] })
		if !isBaked && !neverPulled[f[2]] {
			continue
		}
		p := Preloaded{
			Name: f[0], byHand: !strings.Contains(f[len(f)-1], pinned) && !strings.HasPrefix(f[0], osimage.Repository+"/"), documents: map[string][]byte{},
			target: oci.Descriptor{MediaType: f[1], Digest: digest.Digest(f[2]), Annotations: map[string]string{osimage.NameAnnotation: f[0]}},
		}
		if p.target.Size = int64(len(p.read(content, f[2]))); p.findID(content, f[2]) {
			all = append(all, p)
		}
	}
	return all
}

// read returns nothing for a blob that is missing or damaged.
func (p *Preloaded) read(content, sum string) []byte {
	name, _ := osimage.BlobName(sum)
	text, err := os.ReadFile(filepath.Join(content, name))
	if err != nil || digest.FromBytes(text).String() != sum {
		return nil
	}
	p.documents[name] = text
	return text
}

// findID follows an index to this machine's platform.
func (p *Preloaded) findID(content, sum string) bool {
	var doc struct {
		Manifests []oci.Descriptor
		Config    oci.Descriptor
	}
	if json.Unmarshal(p.read(content, sum), &doc) != nil {
		return false
	}
	if p.ID = doc.Config.Digest.String(); p.ID != "" {
		return p.read(content, p.ID) != nil
	}
	return slices.ContainsFunc(doc.Manifests, func(m oci.Descriptor) bool {
		return (m.Platform == nil || m.Platform.Architecture == runtime.GOARCH) && p.findID(content, m.Digest.String())
	})
}

// Salvage imports, after a rebuild of the store, the images that had been loaded by hand. It returns those that are lost.
func Salvage(ctx context.Context) (lost []string, err error) {
	dir := rootInUse() + salvageDir
	text, err := os.ReadFile(dir + "/index.json")
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	var index oci.Index
	if err == nil && json.Unmarshal(text, &index) != nil {
		lost = append(lost, "all")
	}
	for _, m := range index.Manifests {
		name := m.Annotations[osimage.NameAnnotation]
		if _, errImport := importUpTo(ctx, dir, []osimage.Container{{Ref: name}}, math.MaxInt64, "--sync-fs"); errImport != nil {
			// Only a containerd that works can refuse an image.
			if _, err := ctr(ctx, "images", "list", "--quiet"); err != nil {
				return nil, fmt.Errorf("importing %s again: %w", name, errImport)
			}
			lost = append(lost, name)
		}
	}
	if err != nil {
		return nil, err
	}
	return lost, os.RemoveAll(dir)
}
