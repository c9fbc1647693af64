package join

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// labelsAndTaints is both what is read of a Node and the merge patch for it. Taints are
// replaced whole, so the version guards those that others add meanwhile.
type labelsAndTaints struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels"`
	} `json:"metadata"`
	Spec struct {
		Taints []taint `json:"taints"`
	} `json:"spec"`
}

type taint struct {
	kube.Taint
	TimeAdded string `json:"timeAdded,omitempty"`
}

func parseTaint(text string) kube.Taint {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	return kube.Taint{Key: key, Value: value, Effect: effect}
}

func relabel(ctx context.Context, c *kube.Client, name string, r protocol.Relabelling) error {
	if len(r.Unlabel)+len(r.Untaint)+len(r.Taint) == 0 {
		return nil
	}
	n, err := kube.Get[labelsAndTaints](ctx, c, nodes+name)
	if err == nil {
		n.Metadata.Labels = map[string]*string{}
		for _, key := range r.Unlabel {
			n.Metadata.Labels[key] = nil
		}
		for _, text := range slices.Concat(r.Untaint, r.Taint) {
			t := parseTaint(text)
			n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(has taint) bool { return has.Key == t.Key && has.Effect == t.Effect })
		}
		for _, text := range r.Taint {
			n.Spec.Taints = append(n.Spec.Taints, taint{Taint: parseTaint(text)})
		}
		err = kube.Patch(ctx, c, nodes+name, n)
	}
	if err != nil && !kube.IsNotFound(err) {
		return fmt.Errorf("changing the labels and taints of %s: %w", name, err)
	}
	return nil
}
