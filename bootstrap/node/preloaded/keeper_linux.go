package preloaded

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

const kubeletDir = "/var/lib/kubelet"

// Keeper is the controller that follows containerd's images.
type Keeper struct {
	Status  *control.Status
	Image   osimage.Contents
	Desired control.Input[protocol.DesiredState]
}

// Run first brings back the images that a rebuild of containerd's store has set aside.
func (k Keeper) Run(ctx context.Context) {
	if k.Status.Until(ctx, "importing loaded images again", k.salvage) != nil {
		return
	}
	var events control.Value[int]
	var kubelet control.Value[string]
	changed := func() { events.Update(func(n *int) { *n++ }) }
	go control.Repeat(ctx, func() (time.Duration, error) {
		// For what happened while nothing listened.
		defer time.AfterFunc(time.Second, changed).Stop()
		return control.Resync, containerd.WatchImages(ctx, changed)
	})
	// The desired state changes far more often than the kubelet's settings.
	go func() {
		_, _ = k.Desired.Await(ctx, func(o protocol.DesiredState) bool {
			kubelet.Set(o.Parts[protocol.PartKubelet])
			return false
		})
	}()
	restart := false
	k.Status.Keep(ctx, "opening preloaded images to all pods", 10*control.Resync, func(ctx context.Context) error {
		stale, err := k.update(ctx)
		if restart = restart || stale; restart && err == nil {
			err = host.Systemctl(ctx, "try-restart", "kubelet.service")
			restart = err != nil
		}
		return err
	}, &events, &kubelet)
}

func (k Keeper) salvage(ctx context.Context) error {
	lost, err := containerd.Salvage(ctx)
	if len(lost) > 0 {
		k.Status.Raise("lost images", protocol.Problem{
			Kind: protocol.ProblemRepair, Notice: true, Remedy: "load them again",
			Message: "the rebuild of containerd's store lost images that had been loaded by hand: " + strings.Join(lost, ", "),
		})
	}
	return err
}

func (k Keeper) update(ctx context.Context) (stale bool, err error) {
	images, errList := containerd.ListPreloaded(ctx, k.Image)
	config, errConfig := os.ReadFile(kubeletDir + "/config.yaml")
	if err := errors.Join(errList, errConfig); err != nil {
		return false, err
	}
	records := Records(cmp.Or(k.Desired.Get().Machine.Kubelet.Args["root-dir"], kubeletDir))
	if !wanted(config) {
		return records.withdraw()
	}
	apiVersion := "kubelet.config.k8s.io/v1beta1"
	if strings.HasPrefix(k.Image.Kubernetes, "1.34.") {
		apiVersion = "kubelet.config.k8s.io/v1alpha1"
	}
	names := map[string][]string{}
	for _, image := range images {
		names[image.ID] = append(names[image.ID], image.Name)
	}
	for id := range names {
		replaced, errOpen := records.open(id, names[id], apiVersion)
		stale, err = stale || replaced, errors.Join(err, errOpen)
	}
	return stale, err
}
