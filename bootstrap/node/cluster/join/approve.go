package join

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
)

// Open returns the requests that nobody has answered.
func Open(all []Request) []Request {
	return slices.DeleteFunc(slices.Clone(all), func(r Request) bool { return len(r.Status.Conditions) > 0 })
}

// Approve approves or denies the open requests that are Kiln's to judge. It
// needs only the cluster, so certificates renew without the rendezvous.
func Approve(ctx context.Context, c *kube.Client, requests []Request) error {
	var errs []error
	for _, r := range requests {
		errs = append(errs, judge(ctx, c, r))
	}
	return errors.Join(errs...)
}

func judge(ctx context.Context, c *kube.Client, r Request) error {
	claim, refusal := readClaim(r.Spec)
	if errors.Is(refusal, errNotOurs) {
		return nil
	}
	if refusal == nil {
		admission, err := readRecord(ctx, c, claim.node)
		if kube.IsNotFound(err) {
			// Not a node of Kiln's: its requests are the operator's to judge.
			return nil
		}
		if err != nil {
			return err
		}
		refusal = claim.check(admission)
	}

	verdict := kube.Condition{Type: "Approved", Status: "True", Reason: "KilnAdmitted", Message: "it matches the node's admission"}
	if refusal != nil {
		verdict = kube.Condition{Type: "Denied", Status: "True", Reason: "KilnNotAdmitted", Message: refusal.Error()}
		slog.Warn("denying a certificate", "request", r.Name, "from", r.Spec.Username, "because", refusal)
	}
	r.Status.Conditions = kube.Conditions{verdict}
	// Every control plane judges, and one is first.
	if _, err := kube.Update(ctx, c, RequestsPath+"/"+r.Name+"/approval", r); err != nil && !kube.IsConflict(err) && !kube.IsNotFound(err) {
		return fmt.Errorf("answering certificate request %s: %w", r.Name, err)
	}
	return nil
}
