package join

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// Open returns the requests that nobody has answered.
func Open(all []Request) []Request {
	return slices.DeleteFunc(slices.Clone(all), func(r Request) bool { return len(r.Status.Conditions) > 0 })
}

// Approver needs only the cluster and what a control plane remembers, so certificates renew without the rendezvous.
type Approver struct {
	Client       *kube.Client
	DesiredState protocol.DesiredState
	Revocations  protocol.Revocations
	// Authority is the cluster's CA, for the certificates that need a serial.
	Authority func() (*pki.Authority, error)
}

// Approve approves or denies the open requests that are Kiln's to judge.
func (a Approver) Approve(ctx context.Context, requests []Request) error {
	var errs []error
	h := newHosts(a.DesiredState)
	for _, r := range requests {
		// Every control plane judges, and one is first.
		if err := a.judge(ctx, h, r); err != nil && !kube.IsConflict(err) && !kube.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("answering certificate request %s: %w", r.Name, err))
		}
	}
	return errors.Join(errs...)
}

func (a Approver) judge(ctx context.Context, h *hosts, r Request) error {
	claim, refusal := readClaim(r.Spec, a.Revocations)
	if errors.Is(refusal, errNotOurs) {
		return nil
	}
	if refusal == nil {
		// Without a record it is no node of Kiln's, and its requests are the operator's to judge.
		admission, err := readRecord(ctx, a.Client, claim.node)
		if err == nil && claim.signer == kubeletServingSigner && a.DesiredState.Cluster.CloudProvider != "" {
			err = h.read(ctx, a.Client)
		}
		if err != nil {
			return err
		}
		refusal = claim.check(admission, h)
	}

	verdict := kube.Condition{Type: "Approved", Status: "True", Reason: "KilnAdmitted", Message: "it matches the node's admission"}
	switch {
	case errors.Is(refusal, errShared):
		return fmt.Errorf("%w; if that is right, run kubectl certificate approve %s", refusal, r.Name)
	case refusal != nil:
		verdict = kube.Condition{Type: "Denied", Status: "True", Reason: "KilnNotAdmitted", Message: refusal.Error()}
		slog.Warn("denying a certificate", "request", r.Name, "from", r.Spec.Username, "because", refusal)
	case claim.serial != 0 && r.Status.Certificate == nil:
		var err error
		if r, err = a.sign(ctx, r, claim); err != nil {
			return err
		}
	}
	r.Status.Conditions = kube.Conditions{verdict}
	_, err := kube.Update(ctx, a.Client, RequestsPath+"/"+r.Name+"/approval", r)
	return err
}

// sign comes before the approval, upon which the controller manager would sign without the serial.
func (a Approver) sign(ctx context.Context, r Request, c claim) (Request, error) {
	key, _, errKey := pki.ParseCSR(string(r.Spec.Request))
	ca, err := a.Authority()
	if err := errors.Join(errKey, err); err != nil {
		return r, err
	}
	certificate, err := ca.Sign(key, pki.Leaf{
		Name: c.csr.Subject.CommonName, Group: c.csr.Subject.Organization[0], More: protocol.SerialGroups(c.serial), Client: true,
		// As the controller manager's, since a kubelet times its renewal from the start.
		Life: a.DesiredState.Cluster.KubeletLife(), Backdate: 5 * time.Minute,
	}, time.Now())
	if err != nil {
		return r, err
	}
	r.Status.Certificate = []byte(certificate)
	return kube.Update(ctx, a.Client, RequestsPath+"/"+r.Name+"/status", r)
}
