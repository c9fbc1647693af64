package early

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/node/slot"
)

// searchTime bounds a driver that hangs while it loads. The search for the disk gives up far earlier.
const searchTime = 10 * time.Minute

// trial is a boot that any restart goes back from.
type trial struct{ *slot.Machine }

// beginTrial returns nil for any other boot. If the initrd hangs, the machine restarts.
func beginTrial(con console, m *slot.Machine) *trial {
	// A first boot has no slots yet.
	patience, onTrial, err := m.Trial()
	if err != nil || !onTrial {
		return nil
	}
	con.say("this image is on trial: unless the node is Ready within %s, it goes back", patience)
	t := &trial{m}
	t.note(con, "its initrd was opening the root and the state")
	time.AfterFunc(patience, func() {
		time.AfterFunc(failurePause, restartNow)
		con.say("the initrd hangs; going back")
		_ = m.GiveUp(patience) // The note says nearly as much.
		restartNow()
	})
	return t
}

func restartNow() { _ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) }

func (t *trial) note(con console, text string) {
	if err := t.Note(text); err != nil {
		con.say("recording the trial: %v", err)
	}
}

// handOver starts the process that ends the trial, which outlives this one.
func (t *trial) handOver(con console) error {
	if t == nil {
		return nil
	}
	t.note(con, "systemd had started, and kiln-boot had not")
	guard := exec.Command("/usr/bin/kiln-boot", "guard")
	// By the @, systemd spares it when it shuts down, which may hang too.
	guard.Args[0], guard.SysProcAttr = "@kiln-boot", &syscall.SysProcAttr{Setsid: true}
	if err := guard.Start(); err != nil {
		return fmt.Errorf("starting the trial's guard: %w", err)
	}
	return nil
}

// fail goes back at once, since the old image will tell the cause.
func (t *trial) fail(con console, cause error) {
	if t == nil {
		return
	}
	con.say("cannot boot: %v", cause)
	con.say("going back to the old image")
	if err := t.GoBack("the new image cannot boot: " + cause.Error()); err != nil {
		con.say("recording the trial: %v", err)
	}
	halt(unix.LINUX_REBOOT_CMD_RESTART)
}

// GuardMain is the process that handOver starts.
func GuardMain() error {
	return slot.Guard(func(format string, args ...any) {
		// systemd hangs up terminals, so they are opened late.
		con := containerConsole()
		if _, err := os.Stat(slot.StandInDir); err != nil {
			con = openConsole()
		}
		con.say(format, args...)
	})
}

// containerConsole does not go by sysfs, which names the host's terminals.
func containerConsole() console {
	c := console{kernelLog: io.Discard}
	if f, err := os.OpenFile("/dev/console", os.O_WRONLY|unix.O_NOCTTY, 0); err == nil {
		c.terminals = []*os.File{f}
	}
	return c
}
