package early

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// console is every terminal that the kernel prints on. /dev/console is only the
// last of them, which may be a serial port that nobody watches.
type console struct {
	terminals []*os.File
	kernelLog io.Writer
}

func openConsole() console {
	c := console{kernelLog: io.Discard}
	for _, path := range host.Consoles() {
		if f, err := os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY, 0); err == nil {
			c.terminals = append(c.terminals, f)
		}
	}
	if len(c.terminals) == 0 {
		c.terminals = []*os.File{os.Stderr}
	}
	if f, err := os.OpenFile("/dev/kmsg", os.O_WRONLY, 0); err == nil {
		c.kernelLog = f
	}
	return c
}

// Write never fails: one dead terminal must not silence the others.
func (c console) Write(text []byte) (int, error) {
	for _, t := range c.terminals {
		_, _ = t.Write(text)
	}
	return len(text), nil
}

// say prints a line, and logs it at a level that reaches only the journal.
func (c console) say(format string, args ...any) {
	line := "kiln: " + fmt.Sprintf(format, args...) + "\n"
	fmt.Fprint(c, line)
	fmt.Fprint(c.kernelLog, "<31>"+line)
}

// attribute reads a file of sysfs, where a missing one means that it does not apply.
func attribute(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
