package main

import (
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/dist/output"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/manifests"
)

// imageInFolder finds what kiln build or kiln pull wrote.
func imageInFolder(dir, name string, formats []string) (image output.Result, err error) {
	const suffix = ".root.squashfs"
	entries, err := os.ReadDir(dir)
	if err != nil {
		return image, manifests.Inputf("--image: %w; give the folder that kiln pull wrote", err)
	}
	var names []string
	for _, e := range entries {
		if found, ok := strings.CutSuffix(e.Name(), suffix); ok {
			names = append(names, found)
		}
	}
	if len(names) == 1 {
		name = names[0]
	}
	if !slices.Contains(names, name) {
		return image, manifests.Inputf("--image: %s holds no %s; give the folder that kiln pull wrote", dir, name+suffix)
	}
	image = output.Result{Root: filepath.Join(dir, name+suffix), Disks: map[string]string{}}
	for _, format := range formats {
		image.Disks[format] = filepath.Join(dir, name+"."+format)
		if _, err := os.Stat(image.Disks[format]); err != nil {
			return image, manifests.Inputf("--image: %w; pull with --format %s, or use --driver container", err, format)
		}
	}
	root, err := os.Open(image.Root)
	if err != nil {
		return image, err
	}
	defer root.Close()
	h := sha256.New()
	size, err := io.Copy(h, root)
	image.Files = []output.File{{Path: image.Root, Size: size, SHA256: lock.Digest(h.Sum(nil))}}
	return image, err
}
