package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const (
	nodesPath      = "/api/v1/nodes"
	systemPodsPath = "/api/v1/namespaces/kube-system/pods"
	// maxFaults keeps the report of a large cluster readable.
	maxFaults = 5
)

func (c Cluster) api(ctx context.Context) (string, error) {
	if _, err := c.API.Raw(ctx, "/readyz"); err != nil {
		return "", failedParts(err)
	}
	version, err := kube.Get[struct{ GitVersion string }](ctx, c.API, "/version")
	return "Kubernetes " + version.GitVersion + " is ready", err
}

// failedParts drops the dozens of lines in which /readyz lists what is well.
func failedParts(err error) error {
	var failed []string
	if status, ok := errors.AsType[*kube.StatusError](err); ok {
		for line := range strings.Lines(status.Message) {
			if part, ok := strings.CutPrefix(line, "[-]"); ok {
				failed = append(failed, strings.TrimSpace(part))
			}
		}
	}
	return cmp.Or(faults(failed), err)
}

func (c Cluster) health(ctx context.Context) (string, error) {
	status, err := c.Status(ctx)
	if err != nil {
		return "", err
	}
	var found []string
	if status.Health != protocol.HealthRunning && !slices.ContainsFunc(status.Problems, func(p protocol.Problem) bool { return p.Kind == protocol.ProblemCluster }) {
		found = append(found, fmt.Sprintf("the cluster's health is %s (%s)", status.Health, status.Advice))
	}
	for _, f := range status.Faults() {
		found = append(found, f.String())
	}
	if found != nil {
		return "", fmt.Errorf("%w; kiln status says what to do", faults(found))
	}
	return "kiln status finds no problem", nil
}

func (c Cluster) expectedNodes() int {
	return len(slices.DeleteFunc(c.Manifest.Machines(), func(m manifests.Machine) bool { return !m.InKubernetes() }))
}

func (c Cluster) nodes(ctx context.Context) (string, error) {
	nodes, err := kube.List[kube.Node](ctx, c.API, nodesPath)
	if err != nil {
		return "", err
	}
	var found []string
	if want := c.expectedNodes(); len(nodes) < want {
		found = append(found, fmt.Sprintf("%d of the manifest's %d nodes have joined", len(nodes), want))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Manifest.Nodes)) {
		machine, _ := c.Manifest.ForNode(name)
		if machine.InKubernetes() && !slices.ContainsFunc(nodes, func(n kube.Node) bool { return n.Name == name }) {
			found = append(found, name+" has not joined")
		}
	}
	for _, n := range nodes {
		if !n.Ready() {
			found = append(found, fmt.Sprintf("%s is not Ready (%s)", n.Name, cmp.Or(n.Status.Conditions.Get("Ready").Message, "it has not reported")))
		}
	}
	return fmt.Sprintf("%d Ready", len(nodes)), faults(found)
}

func (c Cluster) etcd(ctx context.Context) (string, error) {
	if _, err := c.API.Raw(ctx, "/readyz/etcd"); err != nil {
		return "", failedParts(err)
	}
	if err := kube.TryWrite(ctx, c.API); err != nil {
		return "", fmt.Errorf("a trial write fails: %w", err)
	}
	var ready, found []string
	want := c.Manifest.Count(manifests.Etcd)
	switch {
	case c.Manifest.StackedEtcd():
		want = c.Manifest.Count(manifests.ControlPlane)
		pods, err := kube.List[pod](ctx, c.API, systemPodsPath+"?labelSelector=component%3Detcd")
		if err != nil {
			return "", err
		}
		for _, p := range pods {
			if why := p.trouble(); why != "" {
				found = append(found, p.Name+" "+why)
			} else {
				ready = append(ready, p.Name)
			}
		}
	case c.Status == nil:
		return "it answers the API server; only the rendezvous knows of each member", nil
	default:
		status, err := c.Status(ctx)
		if err != nil {
			return "", err
		}
		ready, found = separateMembers(status)
	}
	if len(ready) < want {
		found = append(found, fmt.Sprintf("%d of %d members are healthy", len(ready), want))
	}
	return fmt.Sprintf("%d of %[1]d members are healthy", len(ready)), faults(found)
}

func separateMembers(status protocol.Status) (ready, found []string) {
	for _, n := range status.Nodes {
		switch {
		case !slices.Contains(n.Runs, manifests.Etcd):
		case n.Ready:
			ready = append(ready, n.Name)
		case n.Silent:
			found = append(found, n.Name+" is silent")
		case n.State() == protocol.NodeUnknown:
			found = append(found, n.Name+" "+n.Remark())
		default:
			found = append(found, fmt.Sprintf("%s is %s (%s)", n.Name, n.Phase, cmp.Or(n.Error, n.Detail, "see kiln status")))
		}
	}
	return ready, found
}

func (c Cluster) systemPods(ctx context.Context) (string, error) {
	pods, err := kube.List[pod](ctx, c.API, systemPodsPath)
	if err != nil {
		return "", err
	}
	var found []string
	have := map[string]int{}
	for _, p := range pods {
		if p.Status.Phase == succeeded || !p.DeletionTimestamp.IsZero() {
			continue
		}
		have[cmp.Or(p.Labels["component"], p.Labels["k8s-app"])]++
		if why := p.trouble(); why != "" {
			found = append(found, p.Name+" "+why)
		}
	}
	planes := c.Manifest.Count(manifests.ControlPlane)
	want := map[string]int{"kube-apiserver": planes, "kube-controller-manager": planes, "kube-scheduler": planes, "kube-dns": 1}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if have[name] < want[name] {
			found = append(found, fmt.Sprintf("%s has %d of %d pods", name, have[name], want[name]))
		}
	}
	return fmt.Sprintf("%d in kube-system run", len(pods)), faults(found)
}

// faults returns nil for none.
func faults(found []string) error {
	if len(found) == 0 {
		return nil
	}
	if more := len(found) - maxFaults; more > 0 {
		found = append(found[:maxFaults:maxFaults], fmt.Sprintf("and %d more", more))
	}
	return errors.New(strings.Join(found, "; "))
}
