package qemu

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/need"
)

func TestFindFirmware(t *testing.T) {
	dir := t.TempDir()
	describe := func(name, code, machine, features string) {
		text := fmt.Sprintf(`{"interface-types": ["uefi"], "features": [%s], "targets": [{"architecture": "x86_64", "machines": [%q]}],
			"mapping": {"executable": {"filename": %q, "format": %q}, "nvram-template": {"filename": %[3]q}}}`, features, machine, code, name)
		if err := os.WriteFile(filepath.Join(dir, name+".json"), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want := func(secureBoot bool, name string) {
		t.Helper()
		f, err := findFirmware([]string{dir}, platforms["amd64"], secureBoot)
		if got := f.Mapping.Code.Format; got != name || (err != nil) != (name == "") {
			t.Errorf("got %q, %v; want %q", got, err, name)
		}
	}
	describe("10-absent", dir+"/absent", "pc-q35-*", "")
	describe("20-other-machine", dir, "pc-i440fx-*", "")
	describe("30-enrolled", dir, "pc-q35-*", `"secure-boot", "enrolled-keys"`)
	want(false, "")
	describe("40-secure", dir, "pc-q35-*", `"secure-boot"`)
	want(false, "40-secure")
	describe("50-plain", dir, "pc-q35-*", "")
	want(false, "50-plain")
	want(true, "40-secure")
}

// A machine has a network card only with a cable, and never QEMU's own network.
func TestOnlyNetworkIsTheCable(t *testing.T) {
	for want, mac := range map[string]net.HardwareAddr{"": nil, "socket,id=cable,fd=4": {2, 0, 0, 0, 0, 1}} {
		args := strings.Join(Config{Arch: "amd64", MAC: mac}.arguments(firmware{}, ""), " ")
		_, netdev, _ := strings.Cut(args, "-netdev ")
		if got, _, _ := strings.Cut(netdev, " "); got != want || !strings.Contains(args, "-nodefaults") {
			t.Error(args)
		}
	}
}

// firstOutput is a console that is closed once something has been printed.
type firstOutput chan struct{}

func (c firstOutput) Write([]byte) (int, error) {
	close(c)
	return 0, io.ErrClosedPipe
}

func TestPowerAndFailure(t *testing.T) {
	if err := Available("amd64"); err != nil {
		need.Missing(t, err.Error())
	}
	dir := filepath.Join(t.TempDir(), "a,b:c d")
	disk := filepath.Join(dir, "disk")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	printed := make(firstOutput)
	config := Config{Arch: "amd64", Dir: dir, CPUs: 1, MemoryMiB: 256, Drives: []Drive{{Path: disk}}, Console: printed}
	m, err := Start(config)
	if err != nil {
		t.Fatal(err)
	}
	if err := m.Wait(); err == nil || !strings.Contains(err.Error(), disk) {
		t.Fatalf("without its disk: %v", err)
	}

	if err := os.WriteFile(disk, make([]byte, 4096), 0o644); err != nil {
		t.Fatal(err)
	}
	if m, err = Start(config); err != nil {
		t.Fatal(err)
	}
	select {
	case <-printed:
	case <-m.off:
		t.Fatalf("the firmware printed nothing: %v", m.Wait())
	}
	for _, step := range []func() error{m.Pause, m.Resume, m.Pause, m.PowerOff, m.PowerOff, m.Wait} {
		if err := step(); err != nil {
			t.Error(err)
		}
	}
}

func TestBIOSHasNoFlashAndIsOnlyForPCs(t *testing.T) {
	if err := Available("amd64"); err != nil {
		need.Missing(t, err.Error())
	}
	if args := strings.Join(Config{Arch: "amd64", BIOS: true}.arguments(firmware{}, ""), " "); strings.Contains(args, "pflash") {
		t.Error(args)
	}
	if _, err := Start(Config{Arch: "amd64", BIOS: true, SecureBoot: true}); err == nil || !strings.Contains(err.Error(), "without Secure Boot") {
		t.Errorf("got %v", err)
	}
}
