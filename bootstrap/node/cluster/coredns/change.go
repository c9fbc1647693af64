package coredns

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/manifests"
)

const (
	podsPath = "/api/v1/namespaces/kube-system/pods"
	// changeLabel tells the pods of a change from those that they replace.
	changeLabel = "kiln/change"
)

// Change is one for a CoreDNS that runs.
type Change struct {
	DNS        manifests.DNS
	ResolvConf []byte
	// Objects are kubeadm's, if the Deployment is to be made theirs.
	Objects []byte
	// Mark is new for each change.
	Mark string
}

type wholeDeployment struct {
	Spec   manifests.Object `json:"spec"`
	Status struct{ AvailableReplicas int }
}

// Apply replaces the pods, each only once its successor is ready. What an operator
// has added to the Corefile stays. After a failure, undo puts back what was there.
func (ch Change) Apply(ctx context.Context, c *kube.Client) (undo func(context.Context) error, err error) {
	config, errConfig := kube.Get[configMap](ctx, c, configPath)
	old, errOld := kube.Get[wholeDeployment](ctx, c, deploymentPath)
	if err := errors.Join(errConfig, errOld); err != nil {
		return nil, err
	}
	text, err := changeCorefile(config.Data["Corefile"], ch.DNS, nameserver.Match(ch.ResolvConf))
	if err != nil {
		return nil, err
	}
	spec, err := ch.spec(old.Spec)
	if err != nil {
		return nil, err
	}
	set := func(ctx context.Context, corefile string, spec manifests.Object) error {
		if err := kube.Patch(ctx, c, configPath, configMap{kube.ObjectMeta{Annotations: map[string]string{adjusted: "true"}}, map[string]string{"Corefile": corefile}}); err != nil {
			return err
		}
		return setSpec(ctx, c, spec)
	}
	undo = func(ctx context.Context) error { return set(ctx, config.Data["Corefile"], old.Spec) }
	// One that has nowhere to run would be waited for in vain.
	if err := set(ctx, text, spec); err != nil || old.Status.AvailableReplicas == 0 {
		return undo, err
	}
	return undo, health.Await(ctx, func(ctx context.Context) error { return ch.replaced(ctx, c) })
}

func (ch Change) spec(running manifests.Object) (manifests.Object, error) {
	spec := maps.Clone(running)
	if ch.Objects != nil {
		patched, err := kube.FromYAML[wholeDeployment](ch.Objects, "Deployment")
		if err != nil {
			return nil, err
		}
		// Unless a patch says otherwise, the count is the operator's.
		if spec = patched.Spec; string(spec["replicas"]) == "2" {
			spec["replicas"] = running["replicas"]
		}
	}
	mark, err := json.Marshal(map[string]kube.ObjectMeta{"metadata": {Labels: map[string]string{changeLabel: ch.Mark}}})
	spec = spec.Merge(manifests.Object{"template": mark})
	// With kubeadm's strategy, a single replica would go before its successor is there.
	spec["strategy"] = json.RawMessage(`{"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}`)
	return spec, err
}

// setSpec tries again, since the Deployment's controller writes to it too.
func setSpec(ctx context.Context, c *kube.Client, spec manifests.Object) (err error) {
	for range 5 {
		var d manifests.Object
		if d, err = kube.Get[manifests.Object](ctx, c, deploymentPath); err != nil {
			break
		}
		if d["spec"], err = json.Marshal(spec); err != nil {
			break
		}
		if _, err = kube.Update(ctx, c, deploymentPath, d); !kube.IsConflict(err) {
			break
		}
	}
	return err
}

type pod struct {
	kube.ObjectMeta `json:"metadata"`
	Status          struct {
		Conditions        kube.Conditions
		ContainerStatuses []struct{ RestartCount int }
	}
}

func (ch Change) replaced(ctx context.Context, c *kube.Client) error {
	pods, err := kube.List[pod](ctx, c, podsPath+"?labelSelector=k8s-app%3Dkube-dns")
	if err != nil {
		return err
	}
	for _, p := range slices.DeleteFunc(pods, func(p pod) bool { return !p.DeletionTimestamp.IsZero() }) {
		switch {
		case p.Labels[changeLabel] != ch.Mark:
			err = fmt.Errorf("%s has yet to be replaced", p.Name)
		case len(p.Status.ContainerStatuses) > 0 && p.Status.ContainerStatuses[0].RestartCount > 0:
			return health.PodExited(ctx, c, podsPath+"/"+p.Name)
		case !p.Status.Conditions.True("Ready"):
			err = fmt.Errorf("%s is not ready", p.Name)
		}
	}
	return err
}
