package compat

import (
	"bytes"
	"crypto/sha256"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/dist/bundle"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/registry"
)

const (
	imageRepository = "kiln/fixture"
	input           = "an input of the build"
	diskSize        = 4 * osimage.MiB
)

func TestBundleImageAndDisk(t *testing.T) { eachRelease(t, checkBundle) }

// checkBundle serves a signed bundle and its base, and pulls the image in them.
func checkBundle(r release) {
	ctx, key := r.Context(), must(cosign.ParsePublicKey(r.read("signing.pub")))
	f, err := bundle.Open(r.path("update.kiln"), r.path("base.kiln"))
	r.check(err)
	defer f.Close()
	r.check(f.Verify(ctx, key, &oci.Transfer{}))
	expect(r, "bundle.json", f)
	stocked := must(f.BlobSource(must(cache.Open(r.TempDir())))(ctx, sha256.Sum256([]byte(input))))
	if stocked.Size != int64(len(input)) {
		r.Errorf("the input has %d bytes", stocked.Size)
	}

	server := httptest.NewServer(must(f.Registry(ctx, oci.Login{}, func(*http.Request) {})))
	defer server.Close()
	repository := must(bundle.Target{Prefix: server.Listener.Addr().String()}.Open(imageRepository))
	im, err := artifact.Open(ctx, repository, "latest", "amd64", key)
	r.check(err)
	Holds(r, "the image", r.read("image.json"), im.Config)
	for name, file := range im.Files {
		if got := digest.FromBytes(must(im.ReadFile(ctx, &oci.Transfer{}, name))); got != file.Digest {
			r.Errorf("its %s is %s", name, got)
		}
	}

	disk := must(os.Create(filepath.Join(r.TempDir(), "disk")))
	defer disk.Close()
	r.check(im.FetchDisk(ctx, &oci.Transfer{}, disk))
	table, err := osimage.ReadTable(disk, im.Disk.Size, osimage.SectorSize)
	r.check(err)
	boot, err := osimage.ParseCmdline(string(r.read("cmdline.txt")))
	if err != nil || boot != im.Boot() {
		r.Errorf("the kernel command line says %+v (%v)", boot, err)
	}
	// A node finds its partitions by these.
	rootType, verityType := osimage.SlotTypes(im.Arch)
	for guid, kind := range map[osimage.GUID]osimage.GUID{boot.RootHash.RootGUID(): rootType, boot.RootHash.VerityGUID(): verityType} {
		if p, _ := table.Find(guid); p.Type != kind {
			r.Errorf("the disk has no partition %s of the type %s", guid, kind)
		}
	}
	expect(r, "disk.json", map[string]string{
		"sha256": must(digest.FromReader(disk)).Encoded(), "esp": osimage.TypeESP.String(), "state": osimage.TypeState.String(),
		"derived": boot.RootHash.Derive("esp").String(), "kernel": osimage.UKIPath(1, boot.RootHash),
	})
}

func recordBundle(r release) {
	private, public := registry.Key(r)
	key := must(cosign.ParsePrivateKey(must(os.ReadFile(private)), nil))
	r.write("signing.pub", must(os.ReadFile(public)))

	set := &oci.Set{}
	config := recordImage(r, set)
	root := must(artifact.AddIndex(set, config.Name, []v1.Descriptor{must(artifact.AddManifest(set, config, key))}, key))
	r.check(key.Sign(set, imageRepository, root.Digest()))
	tag := cosign.Tag(root.Digest())
	inputs := must(bundle.InputsItem([]tree.Content{tree.Bytes([]byte(input))}, map[string]tree.Content{"bin/kiln": tree.Bytes([]byte("a program"))}))
	r.check(bundle.Write(r.Context(), r.path("base.kiln"), bundle.Contents{Key: key, Items: []bundle.Item{inputs}}, &oci.Transfer{}))
	base := must(bundle.Open(r.path("base.kiln")))
	defer base.Close()
	r.check(bundle.Write(r.Context(), r.path("update.kiln"), bundle.Contents{Key: key, Since: base, Items: []bundle.Item{
		inputs,
		{Entry: bundle.Entry{Kind: bundle.Image, Repository: imageRepository, Tag: "latest"}, Root: root, Source: set},
		{Entry: bundle.Entry{Kind: bundle.Signature, Repository: imageRepository, Tag: tag}, Root: must(set.Manifest(r.Context(), tag)), Source: set},
	}}, &oci.Transfer{}))
}

func recordImage(r release, set *oci.Set) artifact.Config {
	boot := osimage.Boot{RootHash: sha256.Sum256([]byte("root")), RootSize: osimage.BlockSize, Slot: osimage.GiB}
	r.write("cmdline.txt", []byte(boot.Cmdline("amd64")+"\n"))
	rootType, verityType := osimage.SlotTypes("amd64")
	head, _, err := osimage.Table{Disk: boot.RootHash.Derive("disk"), Partitions: []osimage.Partition{
		{Type: verityType, GUID: boot.RootHash.VerityGUID(), Span: osimage.Span{Start: osimage.MiB, Size: osimage.MiB}},
		{Type: rootType, GUID: boot.RootHash.RootGUID(), Span: osimage.Span{Start: 2 * osimage.MiB, Size: osimage.MiB}},
	}}.Encode(diskSize, osimage.SectorSize)
	r.check(err)
	files := map[string][]byte{"table": head, artifact.Root: []byte(strings.Repeat("root", osimage.BlockSize/4))}
	for _, name := range []string{artifact.Verity, artifact.Kernel, artifact.Stub, artifact.Loader, artifact.Network, artifact.Lock, artifact.SBOM, artifact.Provenance} {
		files[name] = []byte(name)
	}
	c := artifact.Config{
		Version: artifact.Version, Layout: osimage.Version, Name: "fixture", Arch: "amd64", Kubernetes: "1.37.2", Inputs: digest.FromString(input), Time: then,
		RootHash: boot.RootHash.String(), Slot: boot.Slot, KernelArgs: []string{"console=ttyS1"}, Files: map[string]artifact.File{},
		SecureBoot: &artifact.SecureBoot{Enrolment: map[string][]byte{"db.auth": {1}}, Signatures: map[string][]byte{"ab": {2}}},
		Disk: artifact.Disk{Size: diskSize, Capacity: 20 * osimage.GiB, Extents: []artifact.Extent{
			{File: "table"}, {Offset: osimage.MiB, File: artifact.Verity}, {Offset: 2 * osimage.MiB, File: artifact.Root},
		}},
	}
	for name, data := range files {
		c.Files[name] = must(artifact.Split(r.Context(), set, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))))
	}
	save(r, "image.json", c)
	return c
}
