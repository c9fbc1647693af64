package reserve

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// These are the kubelet's --config and a file in its --config-dir.
const (
	configPath = "/var/lib/kubelet/config.yaml"
	dropInPath = "/run/kubelet.conf.d/10-reserved.conf"
)

// Write is for a kubelet that is about to start with these flags.
func Write(flags []string) error {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return err
	}
	config, err := os.ReadFile(configPath)
	if err != nil {
		return err
	}
	text, err := DropIn(Size{Memory: info.Totalram * uint64(info.Unit), CPUs: runtime.NumCPU()}, config, flags)
	if err != nil {
		return fmt.Errorf("reading %s: %w", configPath, err)
	}
	_, err = host.WriteFile(dropInPath, text, 0o644)
	return err
}
