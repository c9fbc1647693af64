package operator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
)

// policyPatience is short, since an upgrade needs no way from the operator to the API.
const policyPatience = 10 * time.Second

// policyNotes name the NetworkPolicies that have had no effect so far, and will have once nodes are upgraded.
func (c *Cluster) policyNotes(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, policyPatience)
	defer cancel()
	var notes []string
	target, err := c.CheckTarget(ctx, policyPatience)
	if err == nil {
		defer target.API.Close()
		notes, err = dormantPolicies(ctx, target.API)
	}
	if err != nil {
		return []string{fmt.Sprintf("Nodes of this release enforce NetworkPolicy. If yours are older, first see kubectl get networkpolicies --all-namespaces; Kiln could not ask (%v).", err)}
	}
	return notes
}

func dormantPolicies(ctx context.Context, api *kube.Client) ([]string, error) {
	type policy struct {
		kube.ObjectMeta `json:"metadata"`
	}
	policies, err := kube.List[policy](ctx, api, "/apis/networking.k8s.io/v1/networkpolicies")
	if err != nil || len(policies) == 0 {
		return nil, err
	}
	nodes, err := kube.List[kube.Node](ctx, api, "/api/v1/nodes")
	all := len(nodes)
	if nodes = slices.DeleteFunc(nodes, kube.Node.EnforcesPolicy); err != nil || len(nodes) == 0 {
		return nil, err
	}
	var names []string
	for _, p := range policies {
		names = append(names, p.Namespace+"/"+p.Name)
	}
	return []string{fmt.Sprintf("%d of %d nodes ignore NetworkPolicy. On an image of this release, they start to block what these do not allow: %s.",
		len(nodes), all, strings.Join(names, ", "))}, nil
}
