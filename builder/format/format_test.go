package format_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/format"
	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// checks has each format's reference tools compare a file with the raw disk.
var checks = map[string]func(t *testing.T, file, raw string){
	"raw": func(t *testing.T, file, _ string) {
		if info := describe(t, "raw", file); info.Actual > 8*osimage.MiB {
			t.Errorf("the file is not sparse: %+v", info)
		}
	},
	"raw.zst": checkZstd,
	"qcow2": func(t *testing.T, file, raw string) {
		checkVirtual(t, "qcow2", file, raw)
		// A guest writes over a compressed cluster and far beyond the image.
		fixture.Run(t, "qemu-io", "-f", "qcow2", "-c", "write 0 1k", "-c", "write 19G 1M", file)
		fixture.Run(t, "qemu-img", "check", file)
	},
	"vhd": func(t *testing.T, file, raw string) {
		if got, want := describe(t, "vpc", file).Virtual, describe(t, "raw", raw).Virtual; got != want || got%osimage.MiB != 0 {
			t.Errorf("%d bytes, want %d", got, want)
		}
		compare(t, "vpc", file, raw)
	},
	"vmdk": func(t *testing.T, file, raw string) { checkVirtual(t, "vmdk", file, raw) },
	"ova": func(t *testing.T, file, raw string) {
		dir := t.TempDir()
		if out := fixture.Run(t, "tar", "-xvf", file, "-C", dir); out != "kiln.ovf\nkiln.mf\nkiln.vmdk\n" {
			t.Error(out)
		}
		ovf, vmdk := fixture.Read(t, dir+"/kiln.ovf"), fixture.Read(t, dir+"/kiln.vmdk")
		if got := string(fixture.Read(t, dir+"/kiln.mf")); got != fmt.Sprintf("SHA256(kiln.ovf)= %x\nSHA256(kiln.vmdk)= %x\n", sha256.Sum256(ovf), sha256.Sum256(vmdk)) {
			t.Error(got)
		}
		sizes := fixture.Run(t, "xmllint", "--xpath", `concat(//@*[local-name()="size"], " ", //@*[local-name()="capacity"])`, dir+"/kiln.ovf")
		if strings.TrimSpace(sizes) != fmt.Sprint(len(vmdk), 20*osimage.GiB) {
			t.Error(sizes)
		}
		if uuids := fixture.Run(t, "xmllint", "--xpath", `string(//*[@*="disk.EnableUUID"]/@*[local-name()="value"])`, dir+"/kiln.ovf"); strings.TrimSpace(uuids) != "TRUE" {
			t.Errorf("disk.EnableUUID is %q", uuids)
		}
		checkVirtual(t, "vmdk", dir+"/kiln.vmdk", raw)
	},
	"gce": func(t *testing.T, file, raw string) {
		dir := t.TempDir()
		if out := fixture.Run(t, "tar", "-xzvvf", file, "-C", dir); !strings.HasSuffix(out, " 1073741824 2026-03-04 05:06 disk.raw\n") {
			t.Error(out)
		}
		compare(t, "raw", dir+"/disk.raw", raw)
	},
	"iso": func(t *testing.T, file, raw string) {
		dir := t.TempDir()
		out := fixture.Run(t, "xorriso", "-abort_on", "WARNING", "-osirrox", "on", "-indev", file, "-report_el_torito", "plain",
			"-extract", "/DISK.ZST", dir+"/disk", "-extract", "/EFI.IMG", dir+"/esp")
		if !strings.Contains(out, "1  BIOS  y") || !strings.Contains(out, "2  UEFI  y") || !strings.Contains(out, "img path :   2  /EFI.IMG") || !strings.Contains(out, osimage.InstallerVolume) {
			t.Error(out)
		}
		if out := fixture.Run(t, "sfdisk", "--verify", file); !strings.Contains(out, "No errors detected") {
			t.Error(out)
		}
		fixture.Run(t, "fsck.vfat", "-n", dir+"/esp")
		install := osimage.Install{SHA256: sha256.Sum256(fixture.Read(t, dir+"/disk")), Size: describe(t, "raw", raw).Virtual}
		if !strings.Contains(fixture.Run(t, "mtype", "-i", dir+"/esp", "::/EFI/Linux/*"), install.Cmdline()) {
			t.Error("the installer's command line does not describe its payload")
		}
		checkZstd(t, dir+"/disk", raw)
	},
}

func checkZstd(t *testing.T, file, raw string) {
	unpacked := filepath.Join(t.TempDir(), "raw")
	fixture.Run(t, "zstd", "-d", "--sparse", file, "-o", unpacked)
	compare(t, "raw", unpacked, raw)
}

func checkVirtual(t *testing.T, format, file, raw string) {
	if out := fixture.Run(t, "qemu-img", "check", "-f", format, file); !strings.HasPrefix(out, "No errors were found") {
		t.Error(out)
	}
	if got := describe(t, format, file).Virtual; got != 20*osimage.GiB {
		t.Errorf("it declares %d bytes", got)
	}
	compare(t, format, file, raw)
}

func compare(t *testing.T, format, file, raw string) {
	fixture.Run(t, "qemu-img", "compare", "-f", format, "-F", "raw", file, raw)
}

type sizes struct {
	Virtual int64 `json:"virtual-size"`
	Actual  int64 `json:"actual-size"`
}

func describe(t *testing.T, format, file string) (s sizes) {
	fixture.Must(t, json.Unmarshal([]byte(fixture.Run(t, "qemu-img", "info", "--output=json", "-f", format, file)), &s))
	return s
}

func write(t *testing.T, name string, d disk.Disk) string {
	format, err := format.Lookup(name)
	fixture.Must(t, err)
	return fixture.Create(t, func(f *os.File) error { return format.Write(t.Context(), f, d) })
}

func TestEachFormatRepeatsAndHoldsTheRawDisk(t *testing.T) {
	d := fixture.Disk(t, fixture.Parts(t))
	raw := write(t, "raw", d)
	for _, name := range format.Names() {
		t.Run(name, func(t *testing.T) {
			file := write(t, name, d)
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(5))
			compare(t, "raw", file, write(t, name, fixture.Disk(t, fixture.Parts(t))))
			checks[name](t, file, raw)
		})
	}
}

func TestEachFormatReportsAFailedWriteAndACancel(t *testing.T) {
	d := fixture.Disk(t, fixture.Parts(t))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	readOnly, err := os.Open(fixture.File(t, nil))
	fixture.Must(t, err)
	defer readOnly.Close()
	for _, name := range format.Names() {
		format, _ := format.Lookup(name)
		if err := format.Write(t.Context(), readOnly, d); err == nil {
			t.Errorf("%s ignored a failed write", name)
		}
		fixture.Create(t, func(f *os.File) error {
			if err := format.Write(cancelled, f, d); !errors.Is(err, context.Canceled) {
				t.Errorf("%s, cancelled: %v", name, err)
			}
			return nil
		})
	}
}

func TestLookupNamesTheFormats(t *testing.T) {
	if _, err := format.Lookup("vdi"); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), "raw, raw.zst, qcow2") {
		t.Errorf("got %v", err)
	}
}
