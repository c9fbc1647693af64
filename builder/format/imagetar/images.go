package imagetar

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/manifests"
)

const (
	dockerManifest = "manifest.json"
	containerdName = "io.containerd.image.name"
	// maxNesting is one more than any tool uses.
	maxNesting = 3
)

func decode[T any](a *archive, file string) (v T, err error) {
	if !a.has(file) {
		return v, manifests.Inputf("it lacks %.100q; save it again", file)
	}
	if err := json.Unmarshal(a.files[path.Clean(file)], &v); err != nil {
		return v, manifests.Inputf("its %.100q is damaged (%w); save it again", file, err)
	}
	return v, nil
}

func (a *archive) dockerImages() (names []string, err error) {
	if !a.has(dockerManifest) {
		return nil, errForeign
	}
	images, err := decode[[]struct {
		Config           string
		RepoTags, Layers []string
	}](a, dockerManifest)
	if err != nil {
		return nil, errForeign
	}
	for _, image := range images {
		for _, tag := range image.RepoTags {
			full, err := fullName(tag)
			if err == nil {
				err = a.check(full, image.Config, image.Layers)
			}
			if err != nil {
				return nil, err
			}
			names = append(names, full)
		}
	}
	return names, nil
}

// ociImages writes the index with full names, since containerd stores an OCI image's name just as it is written.
func (a *archive) ociImages(out *tar.Writer) (names []string, err error) {
	index, err := decode[v1.Index](a, v1.ImageIndexFile)
	if err != nil {
		return nil, err
	}
	var (
		named   []v1.Descriptor
		foreign = map[string]error{}
	)
	for _, d := range index.Manifests {
		ref := d.Annotations[containerdName]
		// This annotation may be a tag alone.
		if standard := d.Annotations[v1.AnnotationRefName]; ref == "" && strings.ContainsAny(standard, "/:") {
			ref = standard
		}
		if ref == "" {
			continue
		}
		if ref, err = fullName(ref); err != nil {
			return nil, err
		}
		// A name may be listed once for each platform.
		if err := a.checkOCI(ref, d, maxNesting); errors.As(err, new(platformError)) {
			foreign[ref] = err
			continue
		} else if err != nil {
			return nil, err
		}
		d.Annotations[containerdName] = ref
		named, names = append(named, d), append(names, ref)
	}
	for ref, err := range foreign {
		if !slices.Contains(names, ref) {
			return nil, manifests.Inputf("%w", err)
		}
	}
	index.Manifests = named
	data, err := json.Marshal(index)
	if err == nil {
		err = out.WriteHeader(&tar.Header{Name: v1.ImageIndexFile, Mode: 0o644, Size: int64(len(data))})
	}
	if err == nil {
		_, err = out.Write(data)
	}
	return names, err
}

func blobPath(d v1.Descriptor) string {
	return path.Join(v1.ImageBlobsDir, strings.Replace(string(d.Digest), ":", "/", 1))
}

// checkOCI follows an index to the one platform, since docker save leaves out the blobs of the others.
func (a *archive) checkOCI(ref string, d v1.Descriptor, depth int) error {
	doc, err := decode[struct {
		v1.Manifest
		Manifests []v1.Descriptor
	}](a, blobPath(d))
	if err != nil {
		return err
	}
	if doc.Manifests == nil || depth == 0 {
		var layers []string
		for _, layer := range doc.Layers {
			layers = append(layers, blobPath(layer))
		}
		return a.check(ref, blobPath(doc.Config), layers)
	}
	var others []string
	for _, child := range doc.Manifests {
		switch p := child.Platform; {
		case !a.has(blobPath(child)):
		case p == nil || a.runs(*p):
			return a.checkOCI(ref, child, depth-1)
		case p.OS != "unknown": // That is an attestation.
			others = append(others, p.OS+"/"+p.Architecture)
		}
	}
	return platformError{ref, cmp.Or(strings.Join(others, " and "), "no platform"), a.arch}
}

func (a *archive) runs(p v1.Platform) bool { return p.OS == "linux" && p.Architecture == a.arch }

func (a *archive) check(ref, config string, layers []string) error {
	p, err := decode[v1.Platform](a, config)
	if err != nil {
		return err
	}
	if !a.runs(p) {
		return manifests.Inputf("%w", platformError{ref, p.OS + "/" + p.Architecture, a.arch})
	}
	for _, layer := range layers {
		if !a.has(layer) {
			return manifests.Inputf("it lacks the layer %.100q of %s; save it again", layer, ref)
		}
	}
	return nil
}

type platformError struct{ ref, has, arch string }

func (e platformError) Error() string {
	return fmt.Sprintf("%s is for %.100q, and the nodes are linux/%s; build or pull it with --platform linux/%[3]s", e.ref, e.has, e.arch)
}

// fullName adds what a pod may leave out: Docker's registry, its library, and the tag latest.
func fullName(ref string) (string, error) {
	if _, err := name.ParseReference(ref); err != nil {
		return "", manifests.Inputf("%.200q cannot name an image; tag it again", ref)
	}
	if host, _, ok := strings.Cut(ref, "/"); !ok || host != "localhost" && !strings.ContainsAny(host, ".:") {
		ref = "docker.io/" + ref
	}
	if rest, ok := strings.CutPrefix(strings.TrimPrefix(ref, "index."), "docker.io/"); ok {
		if !strings.Contains(rest, "/") {
			rest = "library/" + rest
		}
		ref = "docker.io/" + rest
	}
	if !strings.Contains(path.Base(ref), ":") {
		ref += ":latest"
	}
	return ref, nil
}
