// Package webhooks lets a restored control plane past the cluster's admission webhooks. It cannot
// reach them before kube-proxy runs on it, and they may be what judges its Node and that pod.
package webhooks

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
)

// Life is how long an exemption lasts.
const Life = 10 * time.Minute

// prefix comes before the Unix time at which an exemption ends, so that any control plane can end it.
const prefix = "kiln-restore-until-"

// judged is false only for what Kubernetes' own programs and kubeadm write in the system's namespaces or outside any, and for Services' endpoints.
const judged = `!(request.userInfo.username.matches('^(system:(apiserver$|kube-|node:|bootstrap:|serviceaccount:kube-system:)|kubernetes-(super-)?admin$)') && ` +
	`(!has(request.namespace) || request.namespace in ['', 'kube-system', 'kube-public', 'kube-node-lease', 'kiln-system'] || ` +
	`request.resource.resource in ['endpoints', 'endpointslices']))`

// No webhook is asked about these.
var collections = []string{
	"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
	"/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
}

type configuration struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Webhooks []webhook `json:"webhooks"`
}

type webhook struct {
	Name       string      `json:"name"`
	Conditions []condition `json:"matchConditions"`
}

type condition struct {
	Name       string `json:"name"`
	Expression string `json:"expression,omitempty"`
	Patch      string `json:"$patch,omitempty"`
}

// end is zero for a condition that is not Kiln's.
func (c condition) end() (t time.Time) {
	text, ours := strings.CutPrefix(c.Name, prefix)
	if seconds, err := strconv.ParseInt(text, 10, 64); ours && err == nil {
		t = time.Unix(seconds, 0)
	}
	return t
}

// Exempt also covers webhooks that fail open, since kubeadm gives up on a request before they time out.
func Exempt(ctx context.Context, admin *kube.Client, until time.Time) error {
	exemption := condition{Name: prefix + strconv.FormatInt(until.Unix(), 10), Expression: judged}
	return patchEach(ctx, admin, func(webhook) []condition { return []condition{exemption} })
}

// Lift removes the exemptions that have ended, and reports whether others are left.
func Lift(ctx context.Context, admin *kube.Client, now time.Time) (left bool, err error) {
	err = patchEach(ctx, admin, func(w webhook) (ended []condition) {
		for _, c := range w.Conditions {
			if end := c.end(); end.After(now) {
				left = true
			} else if !end.IsZero() {
				ended = append(ended, condition{Name: c.Name, Patch: "delete"})
			}
		}
		return ended
	})
	return left, err
}

func patchEach(ctx context.Context, admin *kube.Client, changes func(webhook) []condition) error {
	for _, path := range collections {
		all, err := kube.List[configuration](ctx, admin, path)
		if err != nil {
			return err
		}
		for _, c := range all {
			patch := configuration{Metadata: c.Metadata}
			for _, w := range c.Webhooks {
				if w.Conditions = changes(w); w.Conditions != nil {
					patch.Webhooks = append(patch.Webhooks, w)
				}
			}
			if patch.Webhooks == nil {
				continue
			}
			if err := kube.PatchItems(ctx, admin, path+"/"+c.Metadata.Name, patch); err != nil {
				return err
			}
		}
	}
	return nil
}

// Lifter ends the exemptions in time. In a cluster that has none it looks once.
type Lifter struct {
	Status *control.Status
	Admin  *kube.Client
}

// Run returns when none is left.
func (l Lifter) Run(ctx context.Context) {
	for left := true; ; {
		_ = l.Status.Until(ctx, "ending a restore's exemption from webhooks", func(ctx context.Context) (err error) {
			left, err = Lift(ctx, l.Admin, time.Now())
			return err
		})
		if !left || !control.Sleep(ctx, control.Resync) {
			return
		}
	}
}
