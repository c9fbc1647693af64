package coredns

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/workload"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

const (
	selector = "k8s-app=kube-dns"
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
	config, errConfig := kube.Get[workload.ConfigMap](ctx, c, configPath)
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
		if err := setCorefile(ctx, c, corefile); err != nil {
			return err
		}
		return workload.SetSpec(ctx, c, deploymentPath, spec)
	}
	undo = func(ctx context.Context) error { return set(ctx, config.Data["Corefile"], old.Spec) }
	// One that has nowhere to run would be waited for in vain.
	if err := set(ctx, text, spec); err != nil || old.Status.AvailableReplicas == 0 {
		return undo, err
	}
	return undo, await(ctx, workload.Rollout{Client: c, Selector: selector, New: func(p workload.Pod) bool { return p.Labels[changeLabel] == ch.Mark }})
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

// Upgrade gives CoreDNS another image, and changes nothing else: kubeadm would
// replace the Deployment, and a Corefile that it takes for its own.
func Upgrade(ctx context.Context, c *kube.Client, image osimage.Container) error {
	return workload.Upgrade{
		Path: deploymentPath, Selector: selector, Image: image,
		Write: func(ctx context.Context) error { return workload.SetImage(ctx, c, deploymentPath, image) },
		Await: func(ctx context.Context, r workload.Rollout, _ bool) error { return await(ctx, r) },
	}.Run(ctx, c)
}

// await waits while the Deployment replaces its pods.
func await(ctx context.Context, r workload.Rollout) error {
	return health.Await(ctx, func(ctx context.Context) error {
		pods, err := r.Pods(ctx)
		var old error
		stalled := false
		for _, p := range slices.DeleteFunc(pods, workload.Pod.Ending) {
			excused, trouble := r.Check(ctx, p)
			switch _, fatal := errors.AsType[health.Fatal](trouble); {
			case fatal:
				return trouble
			case excused:
				stalled = stalled || r.New(p)
			case r.New(p):
				err = cmp.Or(err, trouble)
			default:
				old = trouble
			}
		}
		// The Deployment keeps old pods for as long as a new one cannot start.
		if stalled && r.Lenient {
			return err
		}
		return cmp.Or(err, old)
	})
}
