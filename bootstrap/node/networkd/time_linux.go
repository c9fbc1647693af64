package networkd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	timesyncd     = "systemd-timesyncd.service"
	timesyncdConf = "/run/systemd/timesyncd.conf.d/60-kiln.conf"
	chronyd       = "/usr/sbin/chronyd"
	chronySources = osimage.ChronySources + "/kiln.sources"
)

// ErrUnheard says that the machine's time daemon does not take servers from Kiln.
var ErrUnheard = errors.New("network.timeServers has no effect")

// SetTimeServers has the time daemon ask these servers, beside any from DHCP.
func SetTimeServers(ctx context.Context, servers []string) error {
	return clock{run: func(args ...string) ([]byte, error) { return host.Command{Args: args}.Output(ctx) }}.set(servers)
}

type clock struct {
	root string
	run  func(args ...string) ([]byte, error)
}

func (c clock) set(servers []string) error {
	var lines string
	for _, server := range servers {
		lines += "server " + server + " iburst\n"
	}
	target, _ := os.Readlink(c.root + "/etc/systemd/system/" + timesyncd)
	masked, hasChrony := target == os.DevNull, host.Exists(c.root+chronyd)
	if hasChrony {
		if err := c.tell("chrony.service", chronySources, lines, servers); err != nil {
			return err
		}
	}
	switch {
	case !masked:
		return c.tell(timesyncd, timesyncdConf, "[Time]\nNTP="+strings.Join(servers, " ")+"\n", servers)
	case len(servers) == 0:
		return nil
	case !hasChrony:
		return fmt.Errorf("%w: the image has neither systemd-timesyncd nor chrony; name the servers in its time daemon's own configuration", ErrUnheard)
	}
	// A build sees to this, but user-data can replace the file.
	if conf, err := c.run(chronyd, "-p"); err != nil || !osimage.ReadsChronySources(string(conf)) {
		return errors.Join(fmt.Errorf("%w: chrony's configuration lacks the line sourcedir %s", ErrUnheard, osimage.ChronySources), err)
	}
	return nil
}

func (c clock) tell(unit, path, text string, servers []string) error {
	if len(servers) == 0 && !host.Exists(c.root+path) {
		return nil
	}
	changed, err := host.WriteFile(c.root+path, []byte(text), 0o644)
	if changed {
		// It refuses a masked unit. Waiting could hold up early boot.
		_, _ = c.run("systemctl", "try-restart", "--no-block", unit)
	}
	return err
}
