package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// Unit calls start, which restarts the unit if need be, and waits for that one process to be healthy.
func Unit(ctx context.Context, unit string, start func(context.Context) error, healthy Probe) error {
	since := time.Now()
	// systemd knows what it started, so a refusal's own words are in the unit's log.
	if err := start(ctx); err != nil {
		if failed, ok := errors.AsType[*host.CommandError](err); ok && failed.Args[0] == "systemctl" {
			return unitExited(ctx, unit, since)
		}
		return err
	}
	var first string
	return healthy.run(ctx, func(ctx context.Context) error {
		out, err := host.Command{Args: []string{"systemctl", "show", "--value", "--property", "MainPID", unit}}.Output(ctx)
		pid := strings.TrimSpace(string(out))
		if err == nil && (pid == "0" || first != "" && pid != first) {
			return unitExited(ctx, unit, since)
		}
		first = pid
		return err
	})
}

func unitExited(ctx context.Context, unit string, since time.Time) error {
	// The journal is a moment behind.
	_ = host.Run(ctx, "journalctl", "--sync")
	log, err := unitLog(ctx, unit, "--since", fmt.Sprintf("@%d", since.Unix()))
	if err != nil {
		return Fatal{"does not start, and " + err.Error()}
	}
	return Exited(log)
}

// unitLog has the unit's own lines, without systemd's about it.
func unitLog(ctx context.Context, unit string, flags ...string) (string, error) {
	log, err := host.Command{Args: slices.Concat([]string{"journalctl", "--no-pager", "--quiet", "--all", "--output", "cat"}, flags, []string{
		"_SYSTEMD_UNIT=" + unit,
		// A process that is gone before the journal reads its line has only this.
		"+", "SYSLOG_IDENTIFIER=" + strings.TrimSuffix(unit, ".service"),
	})}.Output(ctx)
	return string(log), err
}
