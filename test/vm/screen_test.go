//go:build vm

package vm

import (
	"fmt"
	"image/png"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/bootstrap/lab/vswitch"
	"github.com/kiln/kiln/test/harness"
)

// screenReader copies the screen's text to the third disk, since the machine has no other way to tell it.
const screenReader = `image:
  files:
    - path: /etc/systemd/system/screen.service
      content: |
        [Unit]
        DefaultDependencies=no
        [Service]
        ExecStart=sh -c 'while sleep 5; do dd if=/dev/vcs1 of=/dev/vdc conv=fsync status=none; done'
`

func TestTheScreenSaysWhy(t *testing.T) {
	boots.Enter(t)
	t.Run("uefi", func(t *testing.T) { readScreen(t, qemu.Config{}) })
	t.Run("bios", func(t *testing.T) { readScreen(t, qemu.Config{BIOS: true}) })
}

// readScreen starts a machine with no serial port, and user-data that was rendered with other keys than the rendezvous has.
func readScreen(t *testing.T, c qemu.Config) {
	r := harness.Serve(t, plain, 1)
	p := harness.New(t, plain+screenReader+"rendezvous: {urls: ['https://198.18.0.1:7443']}\nnodes: {w1: {role: worker}}\n")
	disk, text := build(t, p, "raw"), filepath.Join(t.TempDir(), "text")
	harness.Must(t, os.Truncate(disk, 10*gib))
	harness.Must(t, os.WriteFile(text, make([]byte, 64<<10), 0o600))
	p.Run("render", "--node", "w1", "--seed", "seed.img")

	network, err := vswitch.New(netip.MustParsePrefix("198.18.0.1/24"), nil)
	harness.Must(t, err)
	t.Cleanup(network.Close)
	calls, err := network.Listen(7443)
	harness.Must(t, err)
	go relay(calls, strings.TrimPrefix(r.Manifest.Rendezvous.URLs[0], "https://"))

	c.Screen, c.Console, c.MAC = screenSocket(t), io.Discard, net.HardwareAddr{0x52, 0x54, 0, 0, 0, 1}
	c.Drives = []qemu.Drive{{Path: disk}, {Path: p.Path("seed.img"), ReadOnly: true}, {Path: text}}
	c.KernelArgs = []string{"systemd.mask=containerd.service", "systemd.wants=screen.service"}
	network.Attach(start(t, c).Cable, netip.MustParseAddr("198.18.0.10"))

	screen, picture := openMonitor(t, c.Screen), harness.Source(t, "out", "screen-"+filepath.Base(t.Name())+".png")
	harness.Must(t, os.MkdirAll(filepath.Dir(picture), 0o755))
	t.Log("the screen is in", picture)
	want := regexp.MustCompile(`name +w1 .*address +198\.18\.0\.10 .*phase +preparing.*error +.*does not match the pin`)
	harness.Eventually(t, patience, "the cause on the screen", func() error {
		shown := strings.TrimRight(readFile(t, text), "\x00 ")
		if screen.do("screendump %q -f png", picture); !want.MatchString(shown) {
			time.Sleep(5 * time.Second) // A picture costs the emulator time.
			return fmt.Errorf("it shows %q", shown)
		}
		return nil
	})
	// A kernel with no driver for the screen keeps the text too.
	if n := linesAlike(t, picture); n < 4 {
		t.Errorf("the picture has %d lines that start alike, and a page has 4", n)
	}
}

// linesAlike counts the longest run of lines whose first letters look the same, and are not blank.
func linesAlike(t *testing.T, path string) (most int) {
	picture, err := png.Decode(strings.NewReader(readFile(t, path)))
	harness.Must(t, err)
	const height, width = 16, 32
	var last [height * width]bool
	for top, run := 0, 0; top+height <= picture.Bounds().Dy(); top += height {
		var lit [height * width]bool
		for i := range lit {
			red, _, _, _ := picture.At(i%width, top+i/width).RGBA()
			lit[i] = red > 0
		}
		if lit != last {
			run, last = 0, lit
		}
		if run++; slices.Contains(lit[:], true) {
			most = max(most, run)
		}
	}
	return most
}

func relay(l net.Listener, to string) {
	for {
		caller, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer caller.Close()
			if server, err := net.Dial("tcp", to); err == nil {
				defer server.Close()
				go func() { _, _ = io.Copy(server, caller) }()
				_, _ = io.Copy(caller, server)
			}
		}()
	}
}
