package firstboot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	// handedOver and programs belong to the layer ignition.
	handedOver = "/run/kiln-user-data.ign"
	programs   = "/usr/lib/kiln/ignition"
	firmware   = "/sys/firmware/qemu_fw_cfg/by_name/" + protocol.FirmwareKey + "/raw"

	// result is Ignition's own record of a run.
	result = "/etc/.ignition-result.json"
	// unfinished exists from before Ignition's first write until its last is on the disk.
	unfinished = "/var/lib/kiln/ignition-unfinished"

	scratch = "/run/kiln/ignition"
	given   = scratch + "/given.json"
	fetched = scratch + "/fetched.json"
)

// ErrPending means that a run was cut short, and that its config has yet to arrive again.
var ErrPending = errors.New("an earlier run of Ignition did not finish; boot the machine with its Ignition config, or replace it")

// igniting is true while Ignition runs, which may be for longer than Apply.
var igniting atomic.Bool

// Apply runs Ignition if the machine is new and has been given a config.
// Otherwise it does nothing, quickly. Calls must not overlap.
func Apply(ctx context.Context, status *control.Status) error {
	resumed := host.Exists(unfinished)
	if igniting.Load() || !resumed && (host.Exists(protocol.TicketPath) || host.Exists(result)) {
		return nil
	}
	for _, source := range []struct{ name, path string }{{"fw_cfg", firmware}, {"user-data", handedOver}} {
		config, err := os.ReadFile(source.path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = ignite(ctx, status, source.name, config)
		}
		if err != nil {
			return fmt.Errorf("applying the Ignition config from %s: %w", source.name, err)
		}
		return nil
	}
	if resumed {
		return ErrPending
	}
	return nil
}

// ignite leaves the machine with the config's ticket, even if the rest fails or hangs. A config that has none is tried again.
func ignite(ctx context.Context, status *control.Status, source string, config []byte) error {
	ticket, ended := ignitionTicket(config), make(chan error, 1)
	igniting.Store(true)
	go func() {
		err := run(ctx, config)
		switch {
		case err == nil:
			slog.Info("applied the Ignition config from " + source)
			status.Clear("Ignition")
		case ticket != nil && ctx.Err() == nil:
			status.Raise("Ignition", protocol.Problem{Kind: protocol.ProblemUserData, Message: "Ignition did not apply all of the user-data: " + err.Error(), Remedy: replaceIt})
			if err = placeTicket(ticket); err == nil {
				err = host.Remove(unfinished)
			}
		}
		igniting.Store(false)
		ended <- err
	}()
	for {
		select {
		case err := <-ended:
			return err
		case <-time.After(patience):
		}
		if ticket != nil {
			status.Raise("Ignition", hanging("Ignition", "a source that does not answer"))
			// Or the next boot would take the ticket for a sign that all was applied.
			if _, err := host.WriteFile(unfinished, nil, 0o600); err != nil {
				return err
			}
			return placeTicket(ticket)
		}
	}
}

func run(ctx context.Context, config []byte) error {
	if err := errors.Join(os.RemoveAll(scratch), os.MkdirAll("/run/kiln", 0o755), os.Mkdir(scratch, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := os.WriteFile(given, config, 0o600); err != nil {
		return err
	}
	if err := stage(ctx, "fetch"); err != nil {
		return err
	}
	// This one has the configs that the first refers to merged in.
	text, err := os.ReadFile(fetched)
	if err != nil {
		return err
	}
	c, err := parseConfig(text)
	if err != nil {
		return err
	}
	if text, err = repeatable(text, "/"); err != nil {
		return err
	}
	if err := os.WriteFile(fetched, text, 0o600); err != nil {
		return err
	}
	if _, err := host.WriteFile(unfinished, nil, 0o600); err != nil {
		return err
	}
	// A power cut can leave it empty, and Ignition would fail to read it.
	if err := os.RemoveAll(result); err != nil {
		return err
	}
	if err := stage(ctx, "files"); err != nil {
		return err
	}
	exists := func(unit string) bool { return host.Run(ctx, "systemctl", "cat", "--", unit) == nil }
	for _, args := range c.followUp(exists) {
		if err := host.Run(ctx, args...); err != nil {
			return err
		}
	}
	// The changes to /etc are on the same file system.
	if err := host.SyncFilesystem(unfinished); err != nil {
		return err
	}
	return errors.Join(os.Remove(unfinished), host.SyncFilesystem("/var"))
}

// stage keeps Ignition's complaints and drops the rest: on a failure it prints
// the whole config, with the ticket's credential.
func stage(ctx context.Context, name string) error {
	var complaints []string
	_, err := host.Command{
		Args: []string{
			"env", "PATH=" + programs + ":/usr/sbin:/usr/bin", "IGNITION_CONFIG_FILE=" + given,
			"ignition", "--platform=file", "--stage=" + name, "--root=/", "--log-to-stdout",
			"--config-cache=" + fetched, "--state-file=" + scratch + "/state",
		},
		Line: func(line string) {
			if level, text, _ := strings.Cut(line, ":"); strings.TrimSpace(level) == "CRITICAL" {
				complaints = append(complaints, strings.TrimSpace(text))
			}
		},
	}.Output(ctx)
	if failure, ok := errors.AsType[*host.CommandError](err); ok {
		return fmt.Errorf("stage %s: %w: %.1000s", name, failure.Err, strings.Join(complaints, "; "))
	}
	return err
}
