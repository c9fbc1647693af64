package main

import (
	"context"
	"errors"
	"os"

	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/preloaded"
	"github.com/kiln/kiln/bootstrap/node/repair"
)

// repairFor mends a program's files just before it starts. For any other program it only restores spare copies.
func repairFor(ctx context.Context, program string) error {
	spares := &repair.Spares{Log: repair.Repairs}
	start, err := repair.Starting(ctx, program)
	switch program {
	case "kubelet":
		flags := os.Getenv("KUBELET_KUBEADM_ARGS") + " " + os.Getenv("KUBELET_EXTRA_ARGS")
		return errors.Join(err, spares.Kubelet(start, flags), preloaded.Records(repair.KubeletRoot(flags)).Uncache())
	case "containerd":
		return errors.Join(err, containerd.Mend(ctx, start))
	}
	return errors.Join(err, spares.Restore())
}
