package early

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/node/slot"
)

// ContainerMain is pid 1 of a node that runs as a container, with its state
// folder mounted at /var/lib/kiln-state. It makes the mounts that the initrd
// makes on a machine and becomes systemd, so it returns only on failure.
func ContainerMain(args []string) (err error) {
	if os.Getpid() != 1 {
		return fmt.Errorf("container-init mounts over /etc and /var, so it runs only as a container's first process")
	}
	if mounted, err := isMountPoint(stateMount); err != nil || !mounted {
		return fmt.Errorf("nothing is mounted at %s; bind the node's state folder there", stateMount)
	}
	var (
		t     *trial
		image string
	)
	con := containerConsole()
	if m, err := slot.Open(); err == nil {
		t, image = beginTrial(con, m), m.Running().String()
	}
	defer func() { t.fail(con, err) }()
	if err := furnish("/", image); err != nil {
		return err
	}
	// systemd does this itself only on a machine. Pods' volumes depend on it.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return err
	}
	if err := t.handOver(con); err != nil {
		return err
	}
	return becomeSystemd(args)
}

func becomeSystemd(args []string) error {
	const systemd = "/usr/lib/systemd/systemd"
	return fmt.Errorf("starting %s: %w", systemd, unix.Exec(systemd, append([]string{systemd}, args...), os.Environ()))
}
