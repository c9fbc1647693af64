package host

import (
	"os"
	"strings"
)

// Consoles returns the terminals that the kernel prints on.
func Consoles() (paths []string) {
	active, _ := os.ReadFile("/sys/class/tty/console/active") // A kernel may have none.
	for name := range strings.FieldsSeq(string(active)) {
		paths = append(paths, "/dev/"+name)
	}
	return paths
}

// InContainer goes by systemd's word. A container's Consoles are its host's.
func InContainer() bool { return Exists("/run/systemd/container") }
