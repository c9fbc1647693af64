// Package leaving takes a machine that is shutting down out of its Services, while its pods still answer.
//
// The kubelet's own graceful shutdown would stop the pods in the same moment, and leave them Failed for good.
package leaving

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/kube"
)

const (
	// patience bounds the wait for an API that may be going down too.
	patience = 10 * time.Second
	// propagation is for the EndpointSlices, and then each kube-proxy and ingress, to follow.
	propagation = 5 * time.Second
)

type condition struct {
	kube.Condition
	LastTransitionTime time.Time `json:"lastTransitionTime"`
}

type pod struct {
	kube.ObjectMeta `json:"metadata"`
	Status          struct{ Conditions kube.Conditions }
}

// serves leaves out Kubernetes' own pods that no Service of a user's depends on, so that a drained node waits for nothing.
func (p pod) serves() bool {
	own := p.Namespace == "kube-system" && (p.Labels["tier"] == "control-plane" || p.Labels["k8s-app"] == "kube-proxy")
	return p.Status.Conditions.True("Ready") && !own
}

// Announce marks a Node and its pods as not ready, and returns once others have had time to notice.
// The client is the kubelet's, which must have stopped. At its next start it takes all of this back.
func Announce(ctx context.Context, kubelet *kube.Client, node string) error {
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// Autoscalers and operators know a shutdown by the kubelet's words.
	patch := map[string]map[string][]condition{"status": {"conditions": {{
		kube.Condition{Type: "Ready", Status: "False", Reason: "KubeletNotReady", Message: "node is shutting down"}, time.Now().UTC().Truncate(time.Second),
	}}}}
	if err := kube.PatchItems(asking, kubelet, "/api/v1/nodes/"+node+"/status", patch); err != nil {
		return fmt.Errorf("marking the Node: %w", err)
	}
	// The controller manager would mark the pods too, but only at its next round, and only if it is not on this machine.
	pods, err := kube.List[pod](asking, kubelet, "/api/v1/pods?fieldSelector=spec.nodeName%3D"+node)
	if err != nil {
		return fmt.Errorf("listing the pods: %w", err)
	}
	var marking errgroup.Group
	marking.SetLimit(16)
	var wait time.Duration
	for _, p := range pods {
		if !p.serves() {
			continue
		}
		wait = propagation
		marking.Go(func() error {
			if err := kube.PatchItems(asking, kubelet, "/api/v1/namespaces/"+p.Namespace+"/pods/"+p.Name+"/status", patch); !kube.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
	err = marking.Wait()
	time.Sleep(wait)
	return err
}
