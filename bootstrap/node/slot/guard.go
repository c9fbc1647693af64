package slot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

const (
	// defaultPatience is for a trial whose record was lost.
	defaultPatience = 15 * time.Minute
	// shutdownTime is how long systemd may take to restart the machine by itself.
	shutdownTime = 2 * time.Minute
	// rebootSignal is SIGRTMIN+5, which systemd obeys even without D-Bus.
	rebootSignal = syscall.Signal(39)
)

// Trial reports whether the running image is on trial, and how long it has.
func (m *Machine) Trial() (patience time.Duration, onTrial bool, err error) {
	err = m.with(false, func(v view) error {
		patience, onTrial = cmp.Or(time.Duration(v.running().record().Patience*float64(time.Second)), defaultPatience), v.OnTrial
		return nil
	})
	return patience, onTrial, err
}

// GiveUp is GoBack for a trial whose time has run out.
func (m *Machine) GiveUp(patience time.Duration) error {
	return m.with(true, func(v view) error {
		return v.amend(func(r *record) {
			r.Verdict = cmp.Or(r.Verdict, fmt.Sprintf("the new image was not Ready within %s: %s", patience, r.Note))
		})
	})
}

// Guard restarts a machine whose trial is not ended in time. It is started before systemd
// and needs nothing of it, of the agent or of the network. It returns once the image is kept.
func Guard(say func(format string, args ...any)) error {
	m, err := Open()
	if err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0) // A container may not.
	if !host.Exists(StandInDir) {
		defer panicOnLockups()()
	}
	patience, kept := m.await(time.Second)
	if kept {
		return nil
	}
	// The disk may be what hangs.
	time.AfterFunc(shutdownTime, func() { _ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) })
	say("the new image was not Ready within %s; going back to the old one", patience)
	if err := errors.Join(m.GiveUp(patience), unix.Kill(1, rebootSignal)); err != nil {
		say("going back: %v", err)
	}
	time.Sleep(2 * shutdownTime)
	return errors.New("the machine did not restart")
}

// await takes a disk that fails or hangs for a trial that goes on.
func (m *Machine) await(every time.Duration) (patience time.Duration, kept bool) {
	patience, _, _ = m.Trial()
	patience = cmp.Or(patience, defaultPatience)
	for deadline := time.After(patience); ; time.Sleep(every) {
		over := make(chan bool, 1)
		go func() {
			_, onTrial, err := m.Trial()
			over <- err == nil && !onTrial
		}()
		select {
		case <-deadline:
			select {
			case kept = <-over:
			case <-time.After(10 * every):
			}
			return patience, kept
		case kept = <-over:
			if kept {
				return patience, true
			}
		}
	}
}

// panicOnLockups makes a kernel that is stuck restart, until undo is called.
func panicOnLockups() (undo func()) {
	before := map[string][]byte{}
	for _, name := range []string{"softlockup_panic", "hardlockup_panic"} {
		path := "/proc/sys/kernel/" + name
		if value, err := os.ReadFile(path); err == nil && os.WriteFile(path, []byte("1"), 0) == nil {
			before[path] = value
		}
	}
	return func() {
		for path, value := range before {
			_ = os.WriteFile(path, value, 0) // It was writable a moment ago.
		}
		// The image's own settings may name them too.
		_ = host.Run(context.Background(), "/usr/lib/systemd/systemd-sysctl", "--prefix=kernel.softlockup_panic", "--prefix=kernel.hardlockup_panic")
	}
}
