//go:build vm

package vm

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/harness"
)

// monitor is QEMU's, through which a test sees the screen and presses keys.
type monitor struct {
	t *testing.T
	net.Conn
	answers *bufio.Reader
}

// screenSocket is short enough for a Unix socket.
func screenSocket(t *testing.T) string {
	dir, err := os.MkdirTemp("", "screen")
	harness.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "monitor")
}

func openMonitor(t *testing.T, socket string) *monitor {
	m := &monitor{t: t}
	harness.Eventually(t, patience, "QEMU's monitor", func() (err error) {
		m.Conn, err = net.Dial("unix", socket)
		return err
	})
	t.Cleanup(func() { m.Close() })
	m.answers = bufio.NewReader(m.Conn)
	m.awaitPrompt()
	return m
}

func (m *monitor) awaitPrompt() {
	for text := ""; !strings.HasSuffix(text, "(qemu)"); {
		var err error
		text, err = m.answers.ReadString(')')
		harness.Must(m.t, err)
	}
}

func (m *monitor) do(format string, args ...any) {
	_, err := fmt.Fprintf(m, format+"\n", args...)
	harness.Must(m.t, err)
	m.awaitPrompt()
}
