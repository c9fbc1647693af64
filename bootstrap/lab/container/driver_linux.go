package container

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/vswitch"
)

// Namespaces are the clone flags of the process that calls New. As the first
// process of its own namespaces it takes every node and mount with it when it dies.
const Namespaces = unix.CLONE_NEWPID | unix.CLONE_NEWNS

// Config describes one lab.
type Config struct {
	// ID tells this lab's cgroups from another's.
	ID string
	// Dir is absolute, and holds the driver's own files.
	Dir string
	// Root is the image's squashfs.
	Root string
	// Slot is the room that a node has for another image.
	Slot    int64
	Network lab.Network
	// Bytecode, if set, is a folder where all nodes keep cloud-init's bytecode.
	// Compiling it would otherwise be a third of each node's first boot.
	Bytecode string
}

// Driver is a lab.Driver.
type Driver struct {
	*network
	config Config
	roots  *roots
}

// Check says why this machine cannot run containers whose state is in dir.
func Check(dir string) error {
	if os.Geteuid() != 0 {
		return errors.New("the container driver needs root; run it with sudo, or pass --driver vm")
	}
	if _, err := exec.LookPath("runc"); err != nil {
		return errors.New("the container driver needs runc on PATH; install the runc package, or pass --driver vm")
	}
	var fs unix.Statfs_t
	for unix.Statfs(dir, &fs) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	if fs.Type == unix.OVERLAYFS_SUPER_MAGIC || fs.Type == unix.NFS_SUPER_MAGIC {
		return fmt.Errorf("%s is on overlayfs or NFS, which cannot hold the nodes' own overlays; pass --state with a folder on a local disk", dir)
	}
	return nil
}

// New mounts the root and makes the network. Its process must have been started with Namespaces.
func New(c Config) (*Driver, error) {
	if os.Getpid() != 1 {
		return nil, errors.New("the container driver runs only in the namespaces that kiln lab up makes for it")
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, fmt.Errorf("keeping the lab's mounts from the host: %w", err)
	}
	// runc finds its children in /proc by the numbers of this namespace.
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return nil, fmt.Errorf("mounting the lab's /proc: %w", err)
	}
	// What runc remembers of an earlier run names processes that are gone.
	if err := os.RemoveAll(c.runcState()); err != nil {
		return nil, err
	}
	if err := host.MountSquashfs(c.Root, c.rootfs()); err != nil {
		return nil, err
	}
	if c.Bytecode != "" {
		if err := os.MkdirAll(c.Bytecode, 0o755); err != nil {
			return nil, err
		}
	}
	n, err := newNetwork(c.Network.Gateway)
	if err == nil && c.Network.Internet {
		err = n.openUplink(vswitch.HostUplink())
	}
	if err != nil {
		return nil, fmt.Errorf("making the lab's network: %w", err)
	}
	return &Driver{network: n, config: c, roots: newRoots(c)}, nil
}

// Close ends the network and removes the cgroups.
func (d *Driver) Close() error {
	return errors.Join(d.close(), d.roots.close(), unix.Unmount(d.config.rootfs(), unix.MNT_DETACH), d.config.removeCgroups())
}

// ExecArgs returns the command line that runs a program in a node, given the
// process id of the Driver's owner.
func (c Config) ExecArgs(owner int, name string, terminal bool, program []string) []string {
	args := []string{"nsenter", "--target", strconv.Itoa(owner), "--mount", "--pid", "--"}
	args = append(args, c.runc("exec", "--tty="+strconv.FormatBool(terminal), "--", name)...)
	return append(args, program...)
}

func (c Config) runc(args ...string) []string {
	return append([]string{"runc", "--root", c.runcState()}, args...)
}

func (c Config) runcState() string { return filepath.Join(c.Dir, "runc") }
func (c Config) rootfs() string    { return filepath.Join(c.Dir, "rootfs") }
