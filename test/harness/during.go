package harness

import (
	"bufio"
	"os/exec"
	"strings"
	"testing"
)

// During runs a command, and calls act once it has printed a line of progress that holds the words.
func During(t testing.TB, cmd *exec.Cmd, words string, act func()) Result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout = &stdout
	progress, err := cmd.StderrPipe()
	Must(t, err)
	Must(t, cmd.Start())
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		if stderr.WriteString(lines.Text() + "\n"); act != nil && strings.Contains(lines.Text(), words) {
			act()
			act = nil
		}
	}
	err = cmd.Wait()
	if act != nil {
		t.Fatalf("%s never said %q: %v\n%s", cmd, words, err, &stderr)
	}
	return resultOf(cmd.Args[1:], cmd, err, stdout.String(), stderr.String())
}
