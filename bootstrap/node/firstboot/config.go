// Package firstboot runs Debian's Ignition on a node's first boot.
//
// Ignition's own providers stay unused: the kernel's command line is signed and
// cannot name a platform. cloud-init finds the platform and hands over user-data
// that is JSON. Only fw_cfg, which it does not know, is read here.
package firstboot

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// config is the part of an Ignition config that its files stage leaves undone.
type config struct {
	KernelArguments struct{ ShouldExist, ShouldNotExist []string }
	Storage         struct{ Disks, Filesystems, Luks, Raid []json.RawMessage }
	Systemd         struct {
		Units []struct {
			Name    string
			Enabled *bool
			Mask    bool
		}
	}
}

func parseConfig(text []byte) (c config, err error) {
	if err := json.Unmarshal(text, &c); err != nil {
		return c, fmt.Errorf("reading the fetched config: %w", err)
	}
	if s, k := c.Storage, c.KernelArguments; len(s.Disks)+len(s.Filesystems)+len(s.Luks)+len(s.Raid)+len(k.ShouldExist)+len(k.ShouldNotExist) > 0 {
		return c, errors.New("it sets disks, file systems or kernel arguments, which are the image's; remove them")
	}
	return c, nil
}

// followUp returns the commands that give a config's units their effect. Ignition
// only writes presets and masks, for a systemd that has yet to start.
func (c config) followUp(exists func(unit string) bool) [][]string {
	if len(c.Systemd.Units) == 0 {
		return nil
	}
	commands := [][]string{{"systemctl", "daemon-reload"}}
	var stops, starts [][]string
	for _, unit := range c.Systemd.Units {
		verb, jobs := "stop", &stops
		switch {
		case unit.Mask:
		case unit.Enabled == nil:
			continue
		case *unit.Enabled:
			verb, jobs, commands = "start", &starts, append(commands, []string{"systemctl", "enable", "--", unit.Name})
		// Configs from other systems turn off units that this one lacks, which Ignition allows and systemctl does not.
		case !exists(unit.Name):
			continue
		default:
			commands = append(commands, []string{"systemctl", "disable", "--", unit.Name})
		}
		// A template does not run.
		if !strings.Contains(unit.Name, "@.") {
			*jobs = append(*jobs, []string{"systemctl", verb, "--no-block", "--", unit.Name})
		}
	}
	// A timer that the reload finds masked while it runs would count as failed.
	return slices.Concat(stops, commands, starts)
}
