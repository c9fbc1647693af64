//go:build vm

package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/bootstrap/node/slot"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/inspect"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/registry"
)

// panicking makes an image whose kernel panics before it has an initrd.
const panicking = "image.kernel.args=[initcall_blacklist=populate_rootfs]"

// successor is a second image in a registry, which a test writes to the disk of a VM that is off, as the agent would.
type successor struct {
	one, two osimage.Boot
	image    protocol.Image
	from     slot.Sources
}

// newSuccessor takes the flags with which disk was built, and any that are the successor's own.
func newSuccessor(t *testing.T, p *harness.Project, disk string, flags ...string) successor {
	need.Root(t)
	flags = append(flags, "--set", "image.files=[{path: /etc/demo, content: two}]")
	bootOf := func(disk string) osimage.Boot {
		boot, err := osimage.ParseCmdline(harness.Decode[inspect.Report](t, p.Run("inspect", "--json", disk)).Disk.Cmdline)
		harness.Must(t, err)
		return boot
	}
	r, s := registry.Start(t), successor{one: bootOf(disk), two: bootOf(build(t, p, "raw", flags...))}
	s.image = protocol.Image{Repository: r.Host + "/kiln", Builds: []protocol.ImageBuild{{Arch: "amd64", RootHash: s.two.RootHash.String()}}}
	_, s.image.Digest, _ = strings.Cut(strings.TrimSpace(p.Run(slices.Concat([]string{"push", s.image.Repository}, flags, r.Flags())...)), "@")
	password := manifests.Secret{File: r.PasswordFile}
	s.from.DesiredState.Cluster.Registries = map[string]manifests.Registry{r.Host: {CA: readFile(t, r.CAFile), Username: registry.Username, Password: password}}
	s.from.DesiredState.Secrets = manifests.SecretValues{"file:" + password.File: []byte(registry.Password)}
	return s
}

// try has the next boot be the successor's trial.
func (s successor) try(t *testing.T, loop string, patience time.Duration) {
	old := slot.OnDisk(loop, s.one)
	harness.Must(t, old.Stage(t.Context(), s.image, s.from, nil))
	harness.Must(t, old.Arm(s.two.RootHash.String(), patience))
}

// attachLoop returns the name of a device for a disk.
func attachLoop(t *testing.T, disk string) string {
	out, err := exec.Command(need.Tool(t, "losetup"), "--find", "--show", disk).Output()
	harness.Must(t, err)
	loop := strings.TrimSpace(string(out))
	t.Cleanup(func() { harness.Must(t, exec.Command("losetup", "--detach", loop).Run()) })
	return filepath.Base(loop)
}

// wantFailure checks what the first image says of the successor's trial.
func (s successor) wantFailure(t *testing.T, loop, want string) {
	t.Helper()
	if got, err := slot.OnDisk(loop, s.one).Status(); err != nil || got.IdleState != protocol.IdleFailed || !strings.Contains(got.Failure, want) {
		t.Errorf("the old image says %+v, %v; want the failure %q", got, err, want)
	}
}

// endsIn follows the console until an image has started systemd, and pulls the plug.
func endsIn(m *machine, want osimage.Boot) {
	m.t.Helper()
	m.expect("kiln: root " + want.RootHash.String()[:12])
	m.expect(booted)
	harness.Must(m.t, m.PowerOff())
}

// TestTrial has no cluster and no agent. Between boots, the test does the agent's part on the VM's disk.
func TestTrial(t *testing.T) {
	upgrades.Enter(t)
	p := harness.New(t, plain)
	disk := build(t, p, "raw")
	next := newSuccessor(t, p, disk)
	harness.Must(t, os.Truncate(disk, 10*gib))
	one, two, loop := next.one, next.two, attachLoop(t, disk)

	// With only a shell, systemd never starts kiln-boot.
	config := qemu.Config{Dir: t.TempDir(), KernelArgs: onlyShell, Drives: []qemu.Drive{{Path: disk}}}
	try := func(patience time.Duration) { next.try(t, loop, patience) }
	endsIn(start(t, config), one)

	try(time.Hour)
	overwrite(t, disk, osimage.NewPlan(one.Slot).RootB.Start, []byte("damage"))
	m := start(t, config)
	m.expect("going back to the old image")
	endsIn(m, one)
	next.wantFailure(t, loop, "does not match its hash")

	try(40 * time.Second)
	m = start(t, config)
	m.expect("kiln: root " + two.RootHash.String()[:12])
	m.expect("not Ready within 40s; going back")
	endsIn(m, one)
	next.wantFailure(t, loop, "not Ready within 40s: systemd had started, and kiln-boot had not")

	try(time.Hour)
	endsIn(start(t, config), two)
	harness.Must(t, slot.OnDisk(loop, two).Keep())
	m = start(t, config)
	endsIn(m, two)
	if strings.Contains(m.printed(), "on trial") {
		t.Error("the image that was kept is on trial")
	}
}
