package protocol

import (
	"slices"
	"strings"
)

// The routes by which an image file reaches nodes. Its blobs wait on the disk of
// the member that leads, so the operator offers them again when another does.
const (
	// RouteImageOffer takes an ImageOffer and answers with the Digests that are missing.
	RouteImageOffer = "/v1/operator/image/offer"
	// RouteImagePut takes an ImageBlob.
	RouteImagePut = "/v1/operator/image/put"
	// RouteImageGet takes an ImageBlob without Data, and answers with the bare bytes.
	RouteImageGet = "/v1/node/image/get"
)

// Limits on an image that passes through the rendezvous.
const (
	MaxImageBlob  = 4 << 20
	MaxImageBlobs = 50_000
)

// Image names an OS image by its digest.
type Image struct {
	// Repository is REGISTRY/NAME. It is empty for a file, which nodes get from the rendezvous.
	Repository string `json:"repository,omitempty"`
	// Digest is that of the image's index or manifest, and vouches for all the rest.
	Digest string `json:"digest"`
	// Key, in PEM, must have signed the image. So must one of the keys in the image
	// that a node runs, if that has any.
	Key string `json:"key,omitempty"`
	// Kubernetes and Etcd are full versions without a leading v.
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
	// Hosts means that it has kiln-rendezvous.
	Hosts bool `json:"hosts,omitempty"`
	// Builds has one entry for each architecture.
	Builds []ImageBuild `json:"builds"`
}

// ImageBuild is an Image for one architecture.
type ImageBuild struct {
	Arch string `json:"arch"`
	// RootHash is what nodes know the image by.
	RootHash string `json:"rootHash"`
	// Size is the root's, in bytes.
	Size int64 `json:"size"`
	// Layout and State are the formats of the disk and of the state that it knows.
	Layout int `json:"layout"`
	State  int `json:"state"`
}

// Build finds the image for an architecture.
func (i Image) Build(arch string) (ImageBuild, bool) {
	at := slices.IndexFunc(i.Builds, func(b ImageBuild) bool { return b.Arch == arch })
	if at < 0 {
		return ImageBuild{}, false
	}
	return i.Builds[at], true
}

// ImageName is what people know an image by: the start of its root hash, which a node,
// a disk file and a registry all agree on.
func ImageName(rootHash string) string { return rootHash[:min(len(rootHash), 12)] }

// Name is the ImageName, or each architecture's if there are several.
func (i Image) Name() string {
	if len(i.Builds) == 1 {
		return ImageName(i.Builds[0].RootHash)
	}
	var names []string
	for _, b := range i.Builds {
		names = append(names, ImageName(b.RootHash)+" ("+b.Arch+")")
	}
	return strings.Join(names, " or ")
}

// IdleState is what the slot that a node does not run from holds.
type IdleState string

// The states of an idle slot. An empty or half-written one has none.
const (
	// IdleStaged is whole and checked, and does not boot.
	IdleStaged IdleState = "staged"
	// IdleArmed gets one try at the next boot.
	IdleArmed IdleState = "armed"
	// IdlePrevious is the image that the node ran before.
	IdlePrevious IdleState = "previous"
	// IdleFailed had its try, and the node went back.
	IdleFailed IdleState = "failed"
)

// Slots is where a machine's two slots stand.
type Slots struct {
	Arch string `json:"arch"`
	// Size is the room for a root, in bytes.
	Size int64 `json:"size"`
	// Running and Idle are root hashes.
	Running string `json:"running"`
	// OnTrial means that any restart goes back to Idle.
	OnTrial   bool      `json:"onTrial,omitempty"`
	Idle      string    `json:"idle,omitempty"`
	IdleState IdleState `json:"idleState,omitempty"`
	// Failure says, under IdleFailed, why the node went back.
	Failure string `json:"failure,omitempty"`
}

// ImageOffer lists all the blobs of an image. The rendezvous drops any others,
// so an empty offer frees its disk.
type ImageOffer struct {
	Digests []string `json:"digests"`
}

// ImageBlob is a chunk or a manifest.
type ImageBlob struct {
	Digest string `json:"digest"`
	Data   []byte `json:"data,omitempty"`
}
