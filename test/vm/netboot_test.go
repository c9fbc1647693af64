//go:build vm

package vm

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/bootstrap/lab/vswitch"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/registry"
)

const (
	ipxe = "/usr/lib/ipxe/ipxe.iso"
	// siteImage is the repository as a machine on the switch reaches it.
	siteImage = "192.0.2.1:5000/os/kiln"
)

// site is a closed network whose gateway has a registry with a signed image, and serves its installer over HTTP.
type site struct {
	project            *harness.Project
	registry           *registry.Registry
	network            *vswitch.Switch
	files, public, sum string
}

func newSite(t *testing.T, manifest string) site {
	gateway := netip.MustParsePrefix("192.0.2.1/24")
	s := site{project: harness.New(t, manifest), registry: registry.Start(t, gateway.Addr().AsSlice()), files: t.TempDir()}
	var private string
	private, s.public = registry.Key(t)
	ref := s.registry.Host + "/os/kiln:v1"
	_, s.sum, _ = strings.Cut(strings.TrimSpace(s.project.Run(append([]string{"push", ref, "--key", private}, s.registry.Flags()...)...)), "@")
	made := s.project.Run(append([]string{"netboot", ref, "--key", s.public, "--repository", siteImage, "--disk", "TARGET", "--wipe", "-o", s.files}, s.registry.Flags()...)...)
	for path := range strings.Lines(made) {
		info, err := os.Stat(strings.TrimSpace(path))
		harness.Must(t, err)
		t.Logf("%s: %.1f MiB", info.Name(), float64(info.Size())/(1<<20))
	}

	var err error
	s.network, err = vswitch.New(gateway, nil)
	harness.Must(t, err)
	t.Cleanup(s.network.Close)
	pulls, err := s.network.Listen(5000)
	harness.Must(t, err)
	s.registry.Serve(pulls)
	boots, err := s.network.Listen(80)
	harness.Must(t, err)
	server := &http.Server{Handler: http.FileServer(http.Dir(s.files)), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(boots) }()
	t.Cleanup(func() { _ = server.Close() })
	s.network.OfferBoot("http://192.0.2.1/vm-amd64.netboot.ipxe")
	return s
}

func (s site) start(t *testing.T, medium, target string, args ...string) *machine {
	m := start(t, qemu.Config{
		MAC: net.HardwareAddr{2, 0, 0, 0, 0, 10}, KernelArgs: args,
		Drives: []qemu.Drive{{Path: medium, Bus: qemu.CDROM}, {Path: target, Serial: "TARGET"}},
	})
	s.network.Attach(m.Cable, netip.MustParseAddr("192.0.2.10"))
	return m
}

func (s site) wantImage(t *testing.T, disk string) {
	raw := build(t, s.project.For(t), "raw")
	info, err := os.Stat(raw)
	harness.Must(t, err)
	sum := func(path string) []byte {
		f, err := os.Open(path)
		harness.Must(t, err)
		defer f.Close()
		h := sha256.New()
		_, err = io.CopyN(h, f, info.Size())
		harness.Must(t, err)
		return h.Sum(nil)
	}
	if !bytes.Equal(sum(disk), sum(raw)) {
		t.Error("the disk does not hold what build writes")
	}
}

func word(t *testing.T, key, file string) string {
	data, err := os.ReadFile(file)
	harness.Must(t, err)
	return "kiln.install." + key + "=" + base64.StdEncoding.EncodeToString(data)
}

func TestInstallFromARegistry(t *testing.T) {
	boots.Enter(t)
	if _, err := os.Stat(ipxe); err != nil {
		need.Missing(t, "ipxe is not installed")
	}
	s := newSite(t, plain+"image: {kernel: {flavor: metal}}\n")

	t.Run("network boot", func(t *testing.T) {
		target := usedDisk(t)
		overwrite(t, target, 1<<20, slices.Repeat([]byte("old!"), 16<<20))
		m := s.start(t, ipxe, target)
		m.expect(`vm-amd64\.netboot\.efi`)
		m.expect("verified the signature")
		m.expect(`fetched \d+ of`)
		s.registry.Restart()
		m.expect("installed on .*serial TARGET")
		m.expect("reboot: Power down")
		harness.Must(t, m.Wait())
		s.wantImage(t, target)
		start(t, qemu.Config{Drives: []qemu.Drive{{Path: target}}}).expect(booted)
	})

	t.Run("small ISO and another key", func(t *testing.T) {
		_, stranger := registry.Key(t)
		target := usedDisk(t)
		m := s.start(t, filepath.Join(s.files, "vm-amd64.netboot.iso"), target, word(t, "key", stranger))
		m.expect("cannot boot: refused: no signature of " + s.sum + " matches")
		harness.Must(t, m.PowerOff())
		wantUntouched(t, target)
	})

	// This ISO holds another image, with another kernel.
	t.Run("whole ISO", func(t *testing.T) {
		target := blankDisk(t, 20*gib)
		login := base64.StdEncoding.EncodeToString([]byte(registry.Username + ":" + registry.Password))
		m := s.start(t, build(t, harness.New(t, plain), "iso"), target,
			"kiln.install.image="+siteImage+"@"+s.sum, word(t, "ca", s.registry.CAFile), word(t, "key", s.public), "kiln.install.login="+login)
		m.expect("verified the signature")
		m.expect(`Install to which disk\? `)
		m.enter("TARGET")
		m.expect("installed on .*serial TARGET")
		harness.Must(t, m.PowerOff())
		s.wantImage(t, target)
	})
}
