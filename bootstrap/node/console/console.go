// Package console tells a person at the machine where it stands. systemd and the journal write
// only to /dev/console, which is the serial port, and many machines have only a screen.
package console

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// writeTime is ample for a page at 9,600 baud.
const writeTime = 5 * time.Second

// Print writes to every terminal. It opens them each time, since systemd hangs them up.
func Print(text string) {
	if host.InContainer() {
		return
	}
	for _, path := range host.Consoles() {
		// A port that is absent or stopped must not silence the others.
		if f, err := os.OpenFile(path, os.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK, 0); err == nil {
			_ = f.SetWriteDeadline(time.Now().Add(writeTime))
			_, _ = f.WriteString(text)
			f.Close()
		}
	}
}
