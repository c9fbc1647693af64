package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/lab"
)

const (
	claimFile = "supervisor.lock"
	logFile   = "supervisor.log"
	// grace is how long a supervisor gets to power its machines off.
	grace = 20 * time.Second
	tick  = 20 * time.Millisecond
)

// claim marks this process as the lab's supervisor. A POSIX lock tells others
// its holder's id, and unlike a pid file never names a process that came later.
func claim(l *lab.Lab) (*os.File, error) {
	f, err := os.OpenFile(l.Path(claimFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return nil, errors.Join(fmt.Errorf("the lab in %s has a supervisor already: %w", l.Dir, err), f.Close())
	}
	return f, nil
}

// PID returns the process id of the lab's supervisor, or 0 if it has none.
func PID(l *lab.Lab) (int, error) {
	f, err := os.Open(l.Path(claimFile))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer f.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock); err != nil || lock.Type == unix.F_UNLCK {
		return 0, err
	}
	if lock.Pid <= 0 {
		return 0, fmt.Errorf("the lab in %s was started outside this process namespace; run the command there", l.Dir)
	}
	return int(lock.Pid), nil
}

// Spawn starts a command that calls Run, detached and in new namespaces if
// any are given, and returns once it answers.
func Spawn(ctx context.Context, l *lab.Lab, namespaces uintptr, args ...string) error {
	log, err := os.Create(l.Path(logFile))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = "/", log, log, detached(namespaces)
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting the lab's supervisor: %w", err)
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for {
		select {
		case <-ctx.Done():
			// One that has not claimed the lab yet could be missed by the next command.
			_ = cmd.Process.Kill()
			<-exited
			return ctx.Err()
		case err := <-exited:
			return fmt.Errorf("the lab's supervisor ended (%w): %s", err, strings.TrimPrefix(lastLines(log.Name(), 5), "kiln: "))
		case <-time.After(tick):
			if _, err := Do(ctx, l, Request{Verb: List}); err == nil {
				return nil
			}
		}
	}
}

// Halt ends the lab's supervisor, if it has one, and with it all machines.
func Halt(l *lab.Lab) error {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for deadline, sent := time.Now().Add(grace), false; time.Now().Before(deadline); time.Sleep(tick) {
			pid, err := PID(l)
			if err != nil || pid == 0 {
				return err
			}
			if !sent {
				if err := syscall.Kill(pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
					return fmt.Errorf("stopping the lab's supervisor, process %d: %w", pid, err)
				}
				sent = true
			}
		}
	}
	return errors.New("the lab's supervisor does not end, even when killed")
}

// Lock waits until no other command is making, changing or removing the lab
// in a state folder, which must exist. Closing the result ends the lock.
func Lock(ctx context.Context, stateDir string) (*os.File, error) {
	dir, err := os.Open(filepath.Clean(stateDir))
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return dir, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ctx.Err()
		}
		if err != nil {
			return nil, errors.Join(err, dir.Close())
		}
		time.Sleep(tick)
	}
}

func lastLines(path string, count int) string {
	text, _ := os.ReadFile(path)
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
