package early

import "github.com/kiln/kiln/bootstrap/internal/host"

// useWatchdog has systemd arm a hardware watchdog as soon as its driver shows one. The initrd says so, and
// not the image, since a container that runs the image would find its host's.
func useWatchdog() error {
	_, err := host.WriteFile("/run/systemd/system.conf.d/10-kiln-watchdog.conf", []byte("[Manager]\nRuntimeWatchdogSec=60\n"), 0o644)
	return err
}
