package container

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/test/need"
)

var gateway = netip.MustParsePrefix("198.18.0.1/24")

const dirVariable, idVariable = "KILN_TEST_LAB", "KILN_TEST_LAB_ID"

func config(dir, id string) Config {
	return Config{ID: id, Dir: dir, Root: filepath.Join(dir, "image"), Slot: 1 << 30, Network: lab.Network{Gateway: gateway}}
}

// owner returns the command that runs the calling test again in the driver's
// namespaces, or nil in that second run. The network namespace stands in for
// the host's, so that even an uplink leads nowhere else.
func owner(t *testing.T) (*exec.Cmd, Config) {
	t.Helper()
	if dir := os.Getenv(dirVariable); dir != "" {
		return nil, config(dir, os.Getenv(idVariable))
	}
	t.Parallel()
	need.Root(t)
	need.Tool(t, "runc")
	c := config(t.TempDir(), rand.Text())
	if err := Check(c.Dir); err != nil {
		t.Skip(err)
	}
	makeRoot(t, c.Root)
	t.Cleanup(func() { must(t, c.Sweep()) })
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), dirVariable+"="+c.Dir, idVariable+"="+c.ID)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: Namespaces | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	return cmd, c
}

func makeRoot(t *testing.T, image string) {
	t.Helper()
	root := t.TempDir()
	for _, dir := range []string{"proc", "sys", "dev", "run", "usr/bin", "var/lib/kiln-state"} {
		must(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	self, err := os.ReadFile(os.Args[0])
	must(t, err)
	must(t, os.WriteFile(root+"/usr/bin/kiln-boot", self, 0o755))
	must(t, os.Symlink("kiln-boot", root+"/usr/bin/mount"))
	if out, err := exec.Command(need.Tool(t, "mksquashfs"), root, image, "-noD", "-noF").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// withDriver runs f in the second run of the test.
func withDriver(t *testing.T, internet bool, f func(*Driver)) {
	t.Helper()
	cmd, c := owner(t)
	if cmd != nil {
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	c.Network.Internet = internet
	d, err := New(c)
	must(t, err)
	f(d)
}

type testNode struct {
	lab.Machine
	t       *testing.T
	driver  *Driver
	spec    lab.Spec
	console string
}

func start(t *testing.T, d *Driver, number byte) testNode {
	t.Helper()
	name := fmt.Sprint("n", number)
	n := testNode{t: t, driver: d, console: filepath.Join(d.config.Dir, name+".log")}
	console, err := os.Create(n.console)
	must(t, err)
	n.spec = lab.Spec{
		Name: name, Dir: filepath.Join(d.config.Dir, name), Address: netip.AddrFrom4([4]byte{198, 18, 0, number}),
		MAC: net.HardwareAddr{2, 0, 0, 0, 1, number}, UserData: []byte("#cloud-config\n"), Console: console,
	}
	n.Machine, err = d.Start(t.Context(), n.spec)
	must(t, err)
	n.await("", "here")
	return n
}

func (n testNode) port() string { return n.spec.Address.String() + ":7" }

func (n testNode) ask(line string) string {
	ctx, cancel := context.WithTimeout(n.t.Context(), time.Second)
	defer cancel()
	conn, err := n.driver.Dial(ctx, netip.MustParseAddrPort(n.port()))
	if err != nil {
		return "silent"
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	fmt.Fprintln(conn, line)
	answer, err := io.ReadAll(conn)
	if err != nil {
		return "silent"
	}
	return string(answer)
}

func (n testNode) await(line, want string) {
	n.t.Helper()
	eventually(n.t, want, func() string { return n.ask(line) })
}

func (n testNode) refuse(line, unwanted string) {
	n.t.Helper()
	if got := n.ask(line); strings.Contains(got, unwanted) {
		n.t.Errorf("%s answered %q with %q", n.spec.Name, line, got)
	}
}

func eventually(t *testing.T, want string, get func() string) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		if got := get(); strings.Contains(got, want) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func greet(l net.Listener, greeting string) {
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		_, _ = bufio.NewReader(conn).ReadString('\n')
		fmt.Fprint(conn, greeting)
		conn.Close()
	}
}

// outside serves on an address of the owner's own namespace.
func outside(t *testing.T) string {
	t.Helper()
	lo, err := netlink.LinkByName("lo")
	must(t, err)
	must(t, netlink.LinkSetUp(lo))
	must(t, netlink.AddrAdd(lo, linkAddress(netip.MustParsePrefix("192.0.2.1/32"))))
	l, err := net.Listen("tcp4", "192.0.2.1:0")
	must(t, err)
	go greet(l, "outside")
	return l.Addr().String()
}

func TestNetworkIsClosedAndCanBePartitioned(t *testing.T) {
	withDriver(t, false, func(d *Driver) {
		a, b, c := start(t, d, 11), start(t, d, 12), start(t, d, 13)
		l, err := d.Listen(7443)
		must(t, err)
		go greet(l, "gateway")
		a.await("dial 198.18.0.1:7443", "gateway")
		a.await("dial "+b.port(), "here")
		a.await("dial "+outside(t), "unreachable")
		if links, _ := net.Interfaces(); len(links) != 1 {
			t.Errorf("the host's links are %v", links)
		}

		must(t, d.Partition([]netip.Addr{b.spec.Address}))
		a.refuse("dial "+b.port(), "here")
		a.await("dial "+c.port(), "here")
		must(t, b.PowerOff())
		b.Machine, err = d.Start(t.Context(), b.spec)
		must(t, err)
		b.refuse("", "here")
		must(t, d.Partition(nil))
		a.await("dial "+b.port(), "here")
	})
}

func TestUplink(t *testing.T) {
	withDriver(t, true, func(d *Driver) { start(t, d, 11).await("dial "+outside(t), "outside") })
}

func TestNodeCannotChangeTheHostsSettings(t *testing.T) {
	withDriver(t, false, func(d *Driver) {
		n := start(t, d, 11)
		for _, file := range []string{"/proc/sys/vm/swappiness", "/proc/sys/kernel/pid_max", "/proc/sys/fs/file-max", "/usr/new"} {
			n.await("writable "+file, "read-only")
		}
		n.await("writable /proc/sys/net/ipv4/ip_forward", "yes")
		for _, key := range []string{"kernel/panic", "kernel/unprivileged_bpf_disabled", "kernel/timer_migration"} {
			must(t, os.WriteFile(filepath.Join(n.spec.Dir, sysctlFolder, key), []byte("stand-in"), 0))
			n.await("read /proc/sys/"+key, "stand-in")
		}
	})
}

func TestPower(t *testing.T) {
	withDriver(t, false, func(d *Driver) {
		n := start(t, d, 11)
		n.await("read /var/lib/kiln-state/var/lib/cloud/seed/nocloud/user-data", "#cloud-config")
		n.await("writable /var/lib/kiln-state/kept", "yes")
		fmt.Fprintln(n, "hello")
		eventually(t, "you typed hello", func() string { text, _ := os.ReadFile(n.console); return string(text) })

		const bootID = "read /proc/sys/kernel/random/boot_id"
		first := n.ask(bootID)
		n.ask("reboot")
		n.await("", "here")
		n.refuse(bootID, first)

		must(t, n.Pause())
		n.refuse("", "here")
		must(t, n.Resume())
		n.await("", "here")
		must(t, n.Pause())
		must(t, os.RemoveAll(d.config.runcState()))
		must(t, n.PowerOff())
		if _, err := os.Stat(d.config.runcState()); err == nil {
			t.Error("powering off made a deleted folder again")
		}
		must(t, n.Wait())
		must(t, n.PowerOff())

		n = start(t, d, 11)
		n.refuse("read /var/lib/kiln-state/kept", "no such file")
		n.ask("poweroff")
		must(t, n.Wait())

		n = start(t, d, 11)
		n.ask("crash")
		if err := n.Wait(); err == nil || !strings.Contains(err.Error(), "exit status 3") {
			t.Errorf("a crash ended in %v", err)
		}
		must(t, d.Close())
		if left := findCgroups(d.config.cgroupName()); len(left) > 0 {
			t.Errorf("Close left %v", left)
		}
	})
}

func TestSweepAfterAKill(t *testing.T) {
	cmd, c := owner(t)
	if cmd == nil {
		d, err := New(c)
		must(t, err)
		start(t, d, 11)
		must(t, start(t, d, 12).Pause())
		fmt.Println("running")
		time.Sleep(time.Minute)
		return
	}
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "running\n" {
		rest, _ := io.ReadAll(out)
		t.Fatalf("%s%s", line, rest)
	}
	if !c.attached() || len(findCgroups(c.cgroupName())) == 0 {
		t.Fatal("the test sees no loop device or no cgroup of a running lab")
	}
	must(t, cmd.Process.Kill())
	must(t, c.Sweep())
	_ = cmd.Wait() // It returns only once all of its namespace has died.
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	must(t, err)
	if left := findCgroups(c.cgroupName()); len(left) > 0 || c.attached() || strings.Contains(string(mounts), c.Dir) {
		t.Errorf("left a mount, a loop device or the cgroups %v", left)
	}
}

func TestCgroupV2NeedsNoLegacySettings(t *testing.T) {
	spec := config("/lab", "id").runtimeSpec(hostFacts{}, lab.Spec{Name: "cp"}, "", "", "")
	if got := spec.Linux.CgroupsPath; got != "/kiln-lab-id/node-cp" || len(spec.Process.Args) != 2 {
		t.Errorf("cgroup %s, arguments %q", got, spec.Process.Args)
	}
}
