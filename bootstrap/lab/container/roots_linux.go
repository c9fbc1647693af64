package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/node/slot"
	"github.com/kiln/kiln/builder/osimage"
)

// roots stands in for the boot loader. It mounts each image once for all nodes, so that they share its pages.
type roots struct {
	config Config
	// first describes the lab's own image.
	first func() (osimage.Boot, error)

	mu      sync.Mutex
	mounted map[string]bool
}

type root struct {
	dir     string
	onTrial bool
}

func newRoots(c Config) *roots {
	r := &roots{config: c, first: sync.OnceValues(c.describeRoot), mounted: map[string]bool{}}
	// The rendezvous starts meanwhile.
	go func() { _, _ = r.first() }()
	return r
}

func (c Config) describeRoot() (osimage.Boot, error) {
	f, err := os.Open(c.Root)
	if err != nil {
		return osimage.Boot{}, err
	}
	defer f.Close()
	boot := osimage.Boot{Slot: c.Slot}
	if boot.RootSize, err = f.Seek(0, io.SeekEnd); err == nil {
		boot.RootHash, _, err = osimage.HashRoot(context.Background(), io.NewSectionReader(f, 0, boot.RootSize))
	}
	return boot, err
}

// choose returns the root of a node's next boot.
func (r *roots) choose(node lab.Spec) (root, error) {
	first, err := r.first()
	if err != nil {
		return root{}, err
	}
	entry, file, err := slot.BootStandIn(filepath.Join(node.Dir, slotsFolder), first)
	chosen := root{r.config.rootfs(), entry.Standing != osimage.Kept}
	if err != nil || file == "" {
		return chosen, err
	}
	chosen.dir += "-" + entry.Root
	if err = r.mount(file, chosen.dir); err != nil && chosen.onTrial {
		fmt.Fprintf(node.Console, "kiln: cannot boot: %v\n", err)
		return r.choose(node)
	}
	return chosen, err
}

func (r *roots) mount(file, dir string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mounted[dir] {
		return nil
	}
	err := host.MountSquashfs(file, dir)
	if err == nil {
		r.mounted[dir] = true
	}
	return err
}

func (r *roots) close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for dir := range r.mounted {
		err = errors.Join(err, unix.Unmount(dir, unix.MNT_DETACH))
	}
	return err
}
