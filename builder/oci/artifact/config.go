// Package artifact is a built image as an OCI artifact: an index with a manifest
// per architecture, whose layers are the chunks of the image's files. A node may import it.
package artifact

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// Version is the format that this release writes.
const Version = 1

// The media types. Config.Version, and not these, changes with the format.
const (
	// Type is the artifactType of the index and of its manifests.
	Type       = "application/vnd.kiln.image.v1"
	configType = "application/vnd.kiln.image.config.v1+json"
	slotType   = "application/vnd.kiln.slot.config.v1+json"
	chunkType  = "application/vnd.kiln.image.chunk.v1"
)

// The names of the files in an image. The disk's tables and the rest of its ESP are files too.
const (
	// Root, Verity and Kernel are what a slot needs: its two partitions, and its unified kernel image.
	Root   = "root"
	Verity = "verity"
	Kernel = "kernel"
	// Stub and Loader are systemd's, unsigned. Network is the initrd with the network's drivers.
	// With the kernel image they make the installers.
	Stub    = "stub"
	Loader  = "loader"
	Network = "network"

	Lock       = "lock"
	SBOM       = "sbom"
	Provenance = "provenance"
)

// Limits on one image.
const (
	maxDisk = 64 * osimage.GiB
	// maxInMemory is for all files but the root, together.
	maxInMemory = 256 * osimage.MiB
	maxFiles    = 256
)

// Config describes one architecture's image.
type Config struct {
	Version int `json:"version"`
	// Name starts the names of the files that are pulled.
	Name       string `json:"name"`
	Arch       string `json:"arch"`
	Kubernetes string `json:"kubernetes"`
	// Inputs is the digest of what the image was built from, apart from other architectures' pins.
	Inputs digest.Digest `json:"inputs"`
	// Time stamps the files in the disk.
	Time time.Time `json:"time"`
	// Layout is the disk's layout.Version.
	Layout     int      `json:"layout"`
	RootHash   string   `json:"rootHash"`
	Slot       int64    `json:"slot"`
	KernelArgs []string `json:"kernelArgs,omitempty"`
	Disk       Disk     `json:"disk"`
	// SecureBoot is nil for an image that firmware cannot verify.
	SecureBoot *SecureBoot     `json:"secureBoot,omitempty"`
	Files      map[string]File `json:"files"`
	// Contents is the root's own description, for judging an upgrade before the root is fetched.
	Contents osimage.Contents `json:"contents,omitzero"`

	// slotOnly marks an image that has no Disk, and of the files only those of a slot.
	slotOnly bool
}

// Disk is the raw disk: zero, but for its extents.
type Disk struct {
	Size int64 `json:"size"`
	// Capacity is the size that a virtual disk declares.
	Capacity int64 `json:"capacity"`
	// Extents are in the order of their offsets.
	Extents []Extent `json:"extents"`
}

// Extent places a file on the disk.
type Extent struct {
	Offset int64  `json:"offset"`
	File   string `json:"file"`
}

// SecureBoot holds what makes a signed installer without the key.
type SecureBoot struct {
	Enrolment map[string][]byte `json:"enrolment,omitempty"`
	// Signatures are by the Authenticode digest of their program, in hex.
	Signatures map[string][]byte `json:"signatures"`
}

// File is its chunks, joined.
type File struct {
	Size   int64         `json:"size"`
	Digest digest.Digest `json:"digest"`
	Chunks []Chunk       `json:"chunks"`
}

// Chunk is one blob.
type Chunk struct {
	Size   int64         `json:"size"`
	Digest digest.Digest `json:"digest"`
}

func (c Chunk) descriptor() v1.Descriptor {
	return v1.Descriptor{MediaType: chunkType, Digest: c.Digest, Size: c.Size}
}

// Blobs lists the chunks of some files.
func (c Config) Blobs(names ...string) (blobs []v1.Descriptor) {
	for _, name := range names {
		for _, chunk := range c.Files[name].Chunks {
			blobs = append(blobs, chunk.descriptor())
		}
	}
	return blobs
}

// Boot is what the image's kernel command line says.
func (c Config) Boot() osimage.Boot {
	b := osimage.Boot{RootSize: c.Files[Root].Size, Slot: c.Slot}
	hash, _ := hex.DecodeString(c.RootHash) // check has read it.
	copy(b.RootHash[:], hash)
	return b
}

func parseConfig(data []byte, slotOnly bool) (c Config, err error) {
	c.slotOnly = slotOnly
	// A later format may give any other key another type.
	var versions struct{ Version, Layout int }
	_ = json.Unmarshal(data, &versions)
	if versions.Version > Version || versions.Layout > osimage.Version {
		return c, manifests.Inputf("the image has format %d and disk layout %d, and this Kiln reads up to %d and %d; use a newer Kiln",
			versions.Version, versions.Layout, Version, osimage.Version)
	}
	if err = json.Unmarshal(data, &c); err == nil {
		err = c.check()
	}
	if err != nil {
		return c, manifests.Inputf("the image's description is not valid: %w; push it again", err)
	}
	return c, nil
}

var fileName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$`)

func (c Config) check() error {
	hash, err := hex.DecodeString(c.RootHash)
	switch {
	case c.Version < 1 || c.Layout < 1:
		return errors.New("it has no version")
	case !fileName.MatchString(c.Name):
		return fmt.Errorf("%.80q cannot name a file", c.Name)
	case c.Arch != "amd64" && c.Arch != "arm64":
		return fmt.Errorf("%.80q is no architecture", c.Arch)
	case err != nil || len(hash) != len(osimage.RootHash{}):
		return errors.New("it has no root hash")
	case c.Slot > osimage.GiB<<10 || c.Slot%osimage.MiB != 0 || c.Files[Root].Size > c.Slot:
		return errors.New("its root does not fit its slot")
	case c.slotOnly:
	case c.Disk.Size < 2*osimage.MiB || c.Disk.Size > min(maxDisk, c.Disk.Capacity, osimage.NewPlan(c.Slot).MinDisk()) || c.Disk.Size%osimage.MiB != 0:
		return fmt.Errorf("its disk must be whole MiB, within its slot and at most %d GiB", maxDisk/osimage.GiB)
	case c.Disk.Capacity > osimage.GiB<<16 || c.Disk.Capacity%osimage.MiB != 0:
		return errors.New("its capacity must be whole MiB, and at most 64 TiB")
	}
	if err := c.checkFiles(); err != nil {
		return err
	}
	var end int64
	for _, e := range c.Disk.Extents {
		f, ok := c.Files[e.File]
		if !ok || e.Offset < end || e.Offset > c.Disk.Size-f.Size {
			return fmt.Errorf("%.80q has no place on the disk at %d", e.File, e.Offset)
		}
		end = e.Offset + f.Size
	}
	return nil
}

func (c Config) checkFiles() error {
	if len(c.Files) > maxFiles {
		return fmt.Errorf("it has over %d files", maxFiles)
	}
	needed := []string{Root, Verity, Kernel}
	if !c.slotOnly {
		needed = append(needed, Stub, Loader, Network, Lock, SBOM, Provenance)
	}
	for _, name := range needed {
		if c.Files[name].Size <= 0 {
			return fmt.Errorf("it has no %s", name)
		}
	}
	var others int64
	for name, f := range c.Files {
		left := f.Size
		for _, chunk := range f.Chunks {
			if chunk.Size <= 0 || chunk.Size > maxChunk {
				return fmt.Errorf("a chunk of %.80q is empty or over %d MiB", name, maxChunk/osimage.MiB)
			}
			left -= chunk.Size
		}
		if left != 0 || f.Digest.Validate() != nil || f.Digest.Algorithm() != digest.SHA256 {
			return fmt.Errorf("%.80q has no digest, or not the size of its chunks", name)
		}
		if name != Root {
			others += f.Size
		}
	}
	if others > maxInMemory {
		return fmt.Errorf("its files besides the root are over %d MiB", maxInMemory/osimage.MiB)
	}
	return nil
}
