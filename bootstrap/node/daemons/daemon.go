// Package daemons configures what a machine runs outside Kubernetes: etcd on
// machines of its own, HAProxy and keepalived. None needs the API server to start.
package daemons

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/internal/healthz"
)

// Daemon is a systemd unit with its configuration.
type Daemon struct {
	unit   string
	path   string
	config []byte
}

// Ensure has the daemon running on its configuration.
func (d Daemon) Ensure(ctx context.Context) error {
	if _, err := host.WriteFile(d.path, d.config, 0o600); err != nil {
		return err
	}
	// The copy is written last, so that a reload that failed is tried again.
	loaded, verb := d.path+".loaded", "reload-or-restart"
	if text, err := os.ReadFile(loaded); err == nil && bytes.Equal(text, d.config) {
		verb = "start"
	}
	// This waits, since systemd drops the reload of a unit that is still starting.
	if err := host.Systemctl(ctx, verb, d.unit); err != nil {
		return err
	}
	_, err := host.WriteFile(loaded, d.config, 0o600)
	return err
}

func answersOK(ctx context.Context, url string) error {
	return healthz.Ask(ctx, &http.Client{Timeout: 10 * time.Second}, url)
}
