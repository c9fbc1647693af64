// Package health waits for a program to come back on changed settings, and says why one does not, or why one has ended.
package health

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
)

const (
	// patience is kubeadm's own for a control-plane program.
	patience = 4 * time.Minute
	// steady is how long a program must stay healthy, and unproven how long one must run whose health cannot be asked.
	steady   = 4 * time.Second
	unproven = 10 * time.Second
	interval = time.Second
)

// Probe fails unless a program is healthy. A nil Probe asks only that it keeps running.
type Probe func(context.Context) error

// Fatal is a failure that waiting does not mend.
type Fatal struct{ Cause string }

func (f Fatal) Error() string { return f.Cause }

// Undone is the failure of a change to a program, once the old settings are back or have failed too.
func Undone(program string, cause, undoing error) error {
	if undoing != nil {
		return fmt.Errorf("%s %w; and with the old settings back, %w", program, cause, undoing)
	}
	return fmt.Errorf("%s %w; the change was undone", program, cause)
}

// Await returns once healthy has held for a while.
func Await(ctx context.Context, healthy Probe) error { return await(ctx, steady, healthy) }

func await(ctx context.Context, hold time.Duration, healthy Probe) error {
	var since time.Time
	for start := time.Now(); ; {
		err := healthy(ctx)
		switch _, fatal := errors.AsType[Fatal](err); {
		case fatal:
			return err
		case err != nil && time.Since(start) > patience:
			return Fatal{fmt.Sprintf("is not healthy after %s: %v", patience, err)}
		case err != nil:
			since = time.Time{}
		case since.IsZero():
			since = time.Now()
		case time.Since(since) >= hold:
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(interval):
		}
	}
}

// run waits for a program that is running, and then for its probe.
func (p Probe) run(ctx context.Context, running Probe) error {
	if p == nil {
		return await(ctx, unproven, running)
	}
	return await(ctx, steady, func(ctx context.Context) error {
		if err := running(ctx); err != nil {
			return err
		}
		return p(ctx)
	})
}

// complaint matches how these programs refuse their settings. Some follow it with pages of usage.
var complaint = regexp.MustCompile(`(?i)^(error: |panic: |fatal error: |flag provided but not defined|invalid value )|"command failed"|"level":"fatal"|failed to load plugin.*\.cri`)

// Exited makes the failure of a program that wrote log and ended.
func Exited(log string) error {
	cause := "it left no log"
	for line := range strings.Lines(log) {
		if line = strings.TrimSpace(line); line != "" {
			cause = line
		}
		if complaint.MatchString(line) {
			break
		}
	}
	return Fatal{"does not start: " + cause}
}

// PodExited is Exited for the pod at path, whose container has been started again.
func PodExited(ctx context.Context, c *kube.Client, path string) error {
	log, err := c.Raw(ctx, path+"/log?previous=true&tailLines=400")
	if err != nil || strings.HasPrefix(string(log), "unable to retrieve") {
		// The kubelet keeps one container that has ended.
		log, _ = c.Raw(ctx, path+"/log?tailLines=400")
	}
	return Exited(string(log))
}
