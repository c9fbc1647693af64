package harness

import (
	"bufio"
	"io"
	"os/exec"
	"strings"
	"testing"
)

// During runs a command, and calls act once it has printed a line of progress that holds the words.
func During(t testing.TB, cmd *exec.Cmd, words string, act func()) Result {
	t.Helper()
	return during(t, cmd, words, func(io.Closer) { act() })
}

// DuringInPipe is During with a reader that goes away right after the act, as tee does at Ctrl-C.
func DuringInPipe(t testing.TB, cmd *exec.Cmd, words string, act func()) Result {
	t.Helper()
	return during(t, cmd, words, func(reader io.Closer) {
		act()
		Must(t, reader.Close())
	})
}

func during(t testing.TB, cmd *exec.Cmd, words string, act func(reader io.Closer)) Result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout = &stdout
	progress, err := cmd.StderrPipe()
	Must(t, err)
	Must(t, cmd.Start())
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		if stderr.WriteString(lines.Text() + "\n"); act != nil && strings.Contains(lines.Text(), words) {
			act(progress)
			act = nil
		}
	}
	err = cmd.Wait()
	if act != nil {
		t.Fatalf("%s never said %q: %v\n%s", cmd, words, err, &stderr)
	}
	return resultOf(cmd.Args[1:], cmd, err, stdout.String(), stderr.String())
}
