// Package slot is the machine's half of an upgrade: it writes an image into the
// slot that the node does not run from, gives it one try, and keeps it or goes back.
//
// Where things stand is in the names of the kernel images on the ESP, which
// systemd-boot reads and counts in. GRUB counts in a file beside them. Power may fail between any two writes.
package slot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/bios"
)

// Machine is safe for concurrent use, and each of its methods may be repeated.
type Machine struct {
	running osimage.Boot
	arch    string
	// system is the running root, with /sys.
	system fs.FS
	open   func(write bool) (medium, error)
	// writing is held while anything changes.
	writing sync.Mutex
}

// Open finds the slots of the machine that it runs on.
func Open() (*Machine, error) {
	if host.Exists(StandInDir) {
		return openStandIn(StandInDir)
	}
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return nil, err
	}
	boot, err := osimage.ParseCmdline(string(cmdline))
	if err != nil {
		return nil, err
	}
	name, err := rootDisk()
	if err != nil {
		return nil, fmt.Errorf("finding the disk that the root is on: %w", err)
	}
	return OnDisk(name, boot), nil
}

// OnDisk is Open for the initrd, which knows the disk by a name such as vda.
func OnDisk(name string, running osimage.Boot) *Machine {
	return newMachine(running, func(write bool) (medium, error) { return openDisk(name, running.RootHash, write) })
}

func newMachine(running osimage.Boot, open func(bool) (medium, error)) *Machine {
	return &Machine{running: running, arch: runtime.GOARCH, system: os.DirFS("/"), open: open}
}

// Running is the root hash of the image that the machine has booted.
func (m *Machine) Running() osimage.RootHash { return m.running.RootHash }

// view is an open medium, and what it held then.
type view struct {
	medium
	protocol.Slots
	// own are the running image's kernel images, and others all the rest of Kiln's. The latest is first.
	own, others []kernel
	// idleKernel is set if IdleState is.
	idleKernel kernel
}

type kernel struct {
	osimage.Entry
	name string
}

func (m *Machine) with(write bool, do func(view) error) error {
	if write {
		m.writing.Lock()
		defer m.writing.Unlock()
	}
	opened, err := m.open(write)
	if err != nil {
		return err
	}
	defer opened.Close()
	v := view{medium: opened, Slots: protocol.Slots{Arch: m.arch, Size: opened.idle().root.size, Running: m.running.RootHash.String()}}
	for _, k := range kernelsIn(opened.kernels()) {
		if k.Root == m.running.RootHash.Prefix() {
			v.own = append(v.own, k)
		} else {
			v.others = append(v.others, k)
		}
	}
	v.OnTrial = len(v.own) > 0 && v.own[0].Standing != osimage.Kept
	label := opened.idle().label
	if i := slices.IndexFunc(v.others, func(k kernel) bool { return k.Root == label.Prefix() }); i >= 0 {
		v.idleKernel = v.others[i]
		v.Idle, v.IdleState = label.String(), idleStates[v.idleKernel.Standing]
	}
	return do(v)
}

var idleStates = map[osimage.Standing]protocol.IdleState{
	osimage.Staged: protocol.IdleStaged, osimage.Armed: protocol.IdleArmed, osimage.Tried: protocol.IdleFailed, osimage.Kept: protocol.IdlePrevious,
}

// kernelsIn returns the latest first.
func kernelsIn(f folder) (list []kernel) {
	tried := triedIn(f)
	for _, name := range f.Names() {
		if e, ours := osimage.ParseEntry(name); ours {
			if e.Standing == osimage.Armed && e.Generation <= tried {
				e.Standing = osimage.Tried
			}
			list = append(list, kernel{e, name})
		}
	}
	slices.SortFunc(list, func(a, b kernel) int { return b.Compare(a.Entry) })
	return list
}

// triedIn returns the last generation that GRUB has tried.
func triedIn(f folder) int {
	text, _ := f.Read(bios.TriedFile) // Without the file, GRUB tries none.
	return bios.Tried(text)
}

// nextGeneration outranks every kernel image, and every one that GRUB has tried.
func (v view) nextGeneration() int {
	n := triedIn(v.kernels())
	for _, k := range slices.Concat(v.own, v.others) {
		n = max(n, k.Generation)
	}
	return n + 1
}

// rename first removes any second name that a power cut has left the image.
func (v view) rename(k kernel, generation int, to osimage.Standing) error {
	for _, twin := range slices.Concat(v.own, v.others) {
		if twin.Root == k.Root && twin != k {
			if err := v.kernels().Remove(twin.name); err != nil {
				return err
			}
		}
	}
	if name := (osimage.Entry{Generation: generation, Root: k.Root, Standing: to}).String(); name != k.name {
		return v.kernels().Rename(k.name, name)
	}
	return nil
}

// Status does not wait for a change that is under way.
func (m *Machine) Status() (s protocol.Slots, err error) {
	err = m.with(false, func(v view) error {
		if s = v.Slots; s.IdleState == protocol.IdleFailed {
			s.Failure = v.idle().record().failure()
		}
		return nil
	})
	return s, err
}

var errOnTrial = errors.New("the running image is on trial, and the other slot is its way back; wait until it is kept or the node has gone back")

// Arm gives the image in the idle slot one try at the next boot. Unless Keep is
// called within patience of that boot, the machine restarts into the running image.
func (m *Machine) Arm(rootHash string, patience time.Duration) error {
	return m.with(true, func(v view) error {
		switch {
		case v.OnTrial:
			return errOnTrial
		case v.Idle == "" || v.Idle != rootHash:
			return fmt.Errorf("the idle slot does not hold the image %.12s", rootHash)
		}
		if err := v.idle().save(record{Image: v.Idle, Patience: patience.Seconds()}); err != nil {
			return err
		}
		return v.rename(v.idleKernel, v.nextGeneration(), osimage.Armed)
	})
}

// Note says what a trial waits for. If the node goes back, the last note is part of the reason.
func (m *Machine) Note(text string) error {
	return m.with(true, func(v view) error {
		return v.amend(func(r *record) { r.Note = text })
	})
}

// amend changes the record of a trial, if there is one.
func (v view) amend(change func(*record)) error {
	if !v.OnTrial {
		return nil
	}
	r := v.running().record()
	change(&r)
	return errors.Join(v.running().save(r), v.countTry())
}

// countTry is for firmware that cannot rename a file. systemd-boot then starts
// the image all the same, and would do so at every boot.
func (v view) countTry() error {
	if !slices.ContainsFunc(v.own, func(k kernel) bool { return k.Standing == osimage.Armed }) {
		return nil
	}
	return v.rename(v.own[0], v.own[0].Generation, osimage.Tried)
}

// Keep ends a trial: from now on the running image boots.
func (m *Machine) Keep() error {
	return m.with(true, func(v view) error {
		if len(v.own) == 0 {
			return errors.New("the ESP has no kernel image of the running root")
		}
		if verdict := v.running().record().Verdict; v.OnTrial && verdict != "" {
			return errors.New("the node is already going back: " + verdict)
		}
		return v.rename(v.own[0], v.own[0].Generation, osimage.Kept)
	})
}

// GoBack gives up a trial, which Reboot then ends, or takes back an Arm.
func (m *Machine) GoBack(why string) error {
	return m.with(true, func(v view) error {
		if v.IdleState == protocol.IdleArmed {
			return v.rename(v.idleKernel, v.idleKernel.Generation, osimage.Staged)
		}
		return v.amend(func(r *record) { r.Verdict = cmp.Or(r.Verdict, why) })
	})
}

// Reboot has systemd restart the machine.
func Reboot(ctx context.Context) error { return host.Run(ctx, "systemctl", "reboot") }
