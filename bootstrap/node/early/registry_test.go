package early

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/osimage"
)

func TestRemoteImageReplacesAllOrDoesNotBoot(t *testing.T) {
	const size = 16 * osimage.MiB
	content, set := bytes.Repeat([]byte("new!"), 1000), &oci.Set{}
	file, err := artifact.Split(t.Context(), set, io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))))
	must(t, err)
	image := remoteImage{say: t.Logf, Image: artifact.Image{Source: &oci.Set{}, Config: artifact.Config{
		Files: map[string]artifact.File{"f": file},
		Disk:  artifact.Disk{Size: 10 * osimage.MiB, Extents: []artifact.Extent{{File: "f"}, {Offset: osimage.MiB - 2, File: "f"}, {Offset: 7*osimage.MiB + 1, File: "f"}}},
	}}}
	d := blankDisk(t, size)
	write(t, d.Name(), string(bytes.Repeat([]byte("old!"), size/4)))
	if err := image.writeTo(d, size); !errors.Is(err, oci.ErrNotFound) {
		t.Fatalf("from an empty registry: %v", err)
	}
	must(t, checkBlank(d, size))

	image.Source = set
	must(t, image.writeTo(d, size))
	got, want := make([]byte, image.length()), make([]byte, image.length())
	for _, e := range image.Disk.Extents {
		copy(want[e.Offset:], content)
	}
	if _, err := d.ReadAt(got, 0); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the disk does not hold the image: %v", err)
	}
	if err := checkBlank(d, size); !errors.Is(err, errHoldsData) {
		t.Errorf("the finished disk: %v", err)
	}
}

// holder has the blobs of a set.
type holder struct {
	oci.BlobSink
	set *oci.Set
}

func (h holder) Has(ctx context.Context, d v1.Descriptor) (bool, error) {
	_, err := h.set.Blob(ctx, d)
	return err == nil, nil
}

func TestAMissingChunkIsFoundBeforehand(t *testing.T) {
	var set, other oci.Set
	c := artifact.Config{Files: map[string]artifact.File{}}
	for name, into := range map[string]*oci.Set{"there": &set, "collected": &other} {
		file, err := artifact.Split(t.Context(), into, io.NewSectionReader(bytes.NewReader([]byte(name)), 0, int64(len(name))))
		must(t, err)
		c.Files[name] = file
	}
	c.Disk.Extents = []artifact.Extent{{File: "there"}}
	must(t, checkWhole(t.Context(), holder{set: &set}, c))
	c.Disk.Extents = append(c.Disk.Extents, artifact.Extent{File: "collected"})
	wantError(t, checkWhole(t.Context(), holder{set: &set}, c), "lacks the image's chunk")
}

func TestInstallerWantsADigest(t *testing.T) {
	for _, image := range []string{"", "r.invalid/kiln:v1"} {
		wantError(t, new(installer).useRegistry(osimage.Registry{Image: image}), "must be REGISTRY/NAME@sha256:DIGEST")
	}
}

func TestClasslessRoutesReplaceTheRouter(t *testing.T) {
	router := net.IPv4(192, 0, 2, 1)
	lease, err := dhcpv4.New(dhcpv4.WithRouter(router))
	must(t, err)
	if routes := leaseRoutes(lease); len(routes) != 1 || routes[0].Dst.String() != "0.0.0.0/0" || !routes[0].Gw.Equal(router) {
		t.Errorf("with a router: %v", routes)
	}
	_, subnet, err := net.ParseCIDR("198.51.100.0/24")
	must(t, err)
	lease.UpdateOption(dhcpv4.OptClasslessStaticRoute(&dhcpv4.Route{Dest: subnet, Router: net.IPv4zero}))
	if routes := leaseRoutes(lease); len(routes) != 1 || routes[0].Dst.String() != subnet.String() || routes[0].Gw != nil {
		t.Errorf("with a classless route: %v", routes)
	}
}
