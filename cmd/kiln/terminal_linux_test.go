package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/cmd/kiln/internal/display"
	"github.com/kiln/kiln/test/harness"
)

func TestCtrlCAtAPasswordGivesTheTerminalBack(t *testing.T) {
	keyboard, terminal := harness.Terminal(t)
	echoes := func() bool {
		state, err := unix.IoctlGetTermios(int(keyboard.Fd()), unix.TCGETS)
		return err == nil && state.Lflag&unix.ECHO != 0
	}
	backup := filepath.Join(t.TempDir(), "backup")
	if err := os.WriteFile(backup, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var said bytes.Buffer
	cmd := exec.CommandContext(ctx, "kiln", "restore", backup)
	cmd.Env = append(cmd.Environ(), passphraseVariable+"=")
	cmd.Stdin, cmd.Stderr, cmd.SysProcAttr = terminal, &said, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for echoes() && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	if _, err := keyboard.WriteString("\x03"); err != nil {
		t.Error(err)
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 || !strings.HasSuffix(said.String(), "kiln: interrupted\n") || !echoes() {
		t.Errorf("it ended with %v after %q, and the echo is %t", err, &said, echoes())
	}
}

func TestEscapesGoOnlyToATerminalThatWantsThem(t *testing.T) {
	_, terminal := harness.Terminal(t)
	log, err := os.Create(t.TempDir() + "/log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	for _, c := range []struct {
		to            *os.File
		term, noColor string
		want          bool
	}{{terminal, "xterm", "", true}, {terminal, "xterm", "1", false}, {terminal, "dumb", "", false}, {log, "xterm", "", false}} {
		t.Setenv("TERM", c.term)
		t.Setenv("NO_COLOR", c.noColor)
		if got := display.TerminalOf(c.to).Live(); got != c.want {
			t.Errorf("%s with TERM=%s NO_COLOR=%s: got %t", c.to.Name(), c.term, c.noColor, got)
		}
	}
}
