package agent

import (
	"context"
	"log/slog"
	"strings"

	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/leaving"
)

// Shutdown is for a machine that is going down, and whose kubelet has stopped.
func Shutdown(ctx context.Context) error {
	if err := leaveServices(ctx); err != nil {
		slog.Warn("the node stays in its Services until the cluster misses it: " + err.Error())
	}
	return containerd.Shutdown(ctx)
}

func leaveServices(ctx context.Context) error {
	certificate, err := kubeletClientFile.Read()
	if certificate == nil {
		return err
	}
	kubelet, err := connectKubelet()
	if err != nil {
		return err
	}
	defer kubelet.Close()
	return leaving.Announce(ctx, kubelet, strings.TrimPrefix(certificate.Subject.CommonName, "system:node:"))
}
