package dist

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/dist/output"
	"github.com/kiln/kiln/builder/format"
	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/internal/pack"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/pe"
	"github.com/kiln/kiln/builder/secureboot"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/builder/source/cache"
)

// packed returns a small signed disk as an artifact, and the folder of the Unpacker's cache.
func packed(t *testing.T) (disk.Disk, Unpacker, string) {
	parts := fixture.Parts(t)
	parts.Signer, parts.Network, parts.KernelArgs = fixture.Signer(t), fixture.Noise(1001), []string{"a=b;c"}
	d, set, dir := fixture.Disk(t, parts), &oci.Set{}, t.TempDir()
	spool, err := os.Create(filepath.Join(dir, "spool"))
	fixture.Must(t, err)
	t.Cleanup(func() { fixture.Must(t, spool.Close()) })
	c := pack.NewCutter(set, spool, 0)
	c.Name = "demo"
	fixture.Must(t, c.AddDisk(t.Context(), d))
	for _, name := range []string{artifact.Lock, artifact.SBOM, artifact.Provenance} {
		fixture.Must(t, c.AddBytes(t.Context(), name, []byte(name)))
	}
	entry, err := artifact.AddManifest(set, c.Config, nil)
	fixture.Must(t, err)
	quiet := func(string) {}
	u := Unpacker{Transfer: &oci.Transfer{}, Progress: source.Progress{Phase: quiet, Note: quiet, Warn: quiet}}
	u.Image, err = artifact.Open(t.Context(), set, entry.Digest.String(), "", nil)
	fixture.Must(t, err)
	u.Cache, err = cache.Open(dir)
	fixture.Must(t, err)
	return d, u, dir
}

func TestUnpackWritesTheSameFilesFromADamagedCache(t *testing.T) {
	d, u, dir := packed(t)
	target := output.Target{Dir: t.TempDir(), Name: "demo"}
	for _, name := range []string{"qcow2", "iso"} {
		format, err := format.Lookup(name)
		fixture.Must(t, err)
		target.Formats = append(target.Formats, format)
	}
	for _, chunk := range u.Image.Blobs(artifact.Root, artifact.Kernel, artifact.Lock) {
		fixture.Must(t, os.WriteFile(filepath.Join(dir, "v1", "blobs", chunk.Digest.Encoded()), make([]byte, chunk.Size), 0o644))
	}
	result, err := u.Unpack(t.Context(), target)
	fixture.Must(t, err)
	for _, format := range target.Formats {
		want := fixture.Create(t, func(f *os.File) error { return format.Write(t.Context(), f, d) })
		if !bytes.Equal(fixture.Read(t, result.Disks[format.Name]), fixture.Read(t, want)) {
			t.Errorf("the %s differs", format.Name)
		}
	}
	if sums := fixture.Read(t, filepath.Join(target.Dir, output.SumsName)); bytes.Count(sums, []byte("\n")) != len(result.Files)-1 {
		t.Errorf("the checksums are:\n%s", sums)
	}
}

func TestNetboot(t *testing.T) {
	_, u, _ := packed(t)
	told := osimage.Install{Disk: "S1", Registry: osimage.Registry{Image: "r.example/kiln@" + u.Image.Digest.String(), Login: []byte("u:p")}}
	files, err := u.Netboot(t.Context(), t.TempDir(), told, fixture.Signer(t))
	fixture.Must(t, err)
	program := fixture.Read(t, files[0].Path)
	parsed, err := pe.Parse(program)
	fixture.Must(t, err)
	cmdline := string(parsed.Section(".cmdline"))
	if script := string(fixture.Read(t, files[1].Path)); script != "#!ipxe\nchain demo-amd64.netboot.efi "+cmdline+"\n" || strings.Contains(script, "login") {
		t.Errorf("the script is %q", script)
	}
	if cert, err := secureboot.SignedBy(program); cert == nil {
		t.Errorf("the program is not signed: %v", err)
	}
	if listing := fixture.Run(t, "xorriso", "-indev", files[2].Path, "-find"); !strings.Contains(listing, "EFI.IMG") || strings.Contains(listing, osimage.InstallerFile) {
		t.Errorf("the ISO holds:\n%s", listing)
	}
	for _, told.Disk = range []string{"a b", "${net0/mac}", "||", "a\nshell", "é"} {
		if _, err := u.Netboot(t.Context(), t.TempDir(), told, nil); err == nil {
			t.Errorf("the disk %q is taken", told.Disk)
		}
	}
}
