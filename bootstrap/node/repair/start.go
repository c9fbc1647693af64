package repair

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

const startsDir = "/run/kiln/started/"

// Start is one of a program.
type Start struct {
	// First is true once in each boot, when no container runs.
	First bool
	// LastWords end the log of the run before.
	LastWords string
}

// Started reports whether a program has been started since the boot.
func Started(program string) bool { return host.Exists(startsDir + program) }

// Starting records that a program is about to start.
func Starting(ctx context.Context, program string) (Start, error) {
	last, err := os.Stat(startsDir + program)
	s := Start{First: err != nil}
	if !s.First {
		// A panic prints its cause first, and then every goroutine. Without a log, the files alone decide.
		words, _ := host.Command{Args: []string{
			"journalctl", "--boot", "--no-pager", "--all", "--output", "cat", "--identifier", program, "--since", fmt.Sprintf("@%d", last.ModTime().Unix()), "--lines", "500",
		}}.Output(ctx)
		s.LastWords = string(words)
	}
	return s, errors.Join(os.MkdirAll(startsDir, 0o755), os.WriteFile(startsDir+program, []byte("\n"), 0o644))
}
