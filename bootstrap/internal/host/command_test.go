package host

import (
	"slices"
	"testing"
)

func TestFailureNamesTheCauseAndNotTheWarnings(t *testing.T) {
	var lines []string
	script := `printf 'one\ntw'; sleep 0.01; echo o; printf '%s\n' 'W1225 12:00:00.1 9 x.go:1] odd' 'error: no quorum' '	[WARNING Swap]: on' >&2; exit 3`
	_, err := Command{Args: []string{"sh", "-c", script}, Line: func(line string) { lines = append(lines, line) }}.Output(t.Context())
	if want := "sh -c " + script + ": exit status 3; error: no quorum"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
	if !slices.Equal(lines, []string{"one", "two"}) {
		t.Errorf("saw the lines %q", lines)
	}
}

func TestLinesThatWereTakenAreNotKept(t *testing.T) {
	if out, err := (Command{Args: []string{"echo", "one"}, Line: func(string) {}}).Output(t.Context()); len(out) > 0 || err != nil {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestEnvironmentFileKeepsText(t *testing.T) {
	got := string(EnvironmentFile(map[string]string{"B": "a \"b\" $(c) `d` \\ %e", "A": ""}))
	if want := "A=\"\"\nB=\"a \\\"b\\\" \\$(c) \\`d\\` \\\\ %e\"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
