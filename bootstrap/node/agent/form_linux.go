package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// triesPerLease failures end the renewing of a lease, so that another control plane gets a turn.
const triesPerLease = 2

var errTurnOver = errors.New("this node's turn is over")

// becomeMember returns once the node has made or joined the cluster and committed that.
func (a *agent) becomeMember(ctx context.Context) error {
	if err := a.until(ctx, "resuming etcd", a.resumeVoter); err != nil {
		return err
	}
	tries := map[uint64]int{}
	return a.until(ctx, "forming the cluster", func(ctx context.Context) (err error) {
		for err == nil {
			o := a.orders.get()
			switch act := next(a.memory.get().Stage, o.Step); act {
			case actNothing:
				a.report.update(func(r *protocol.Report) { r.Fence, r.Attempt = 0, 0 })
				return nil
			case actWait:
				a.enter(protocol.PhaseWaiting, o.Reason)
				_, err = a.orders.await(ctx, func(now protocol.DesiredState) bool { return now.Revision != o.Revision })
			case actWipe:
				err = a.wipe(ctx)
			case actCommit:
				err = a.commit(ctx)
			case actInit, actJoin:
				tries[o.Fence]++
				err = a.takeTurn(ctx, o, tries[o.Fence] <= triesPerLease)
			case actStuck:
				err = fmt.Errorf("the rendezvous says %q, which does not fit what this machine's disk holds; revoke the node and boot it from a fresh disk", o.Step)
			}
		}
		return err
	})
}

// takeTurn runs kubeadm, and stops it if the lease passes to another node.
func (a *agent) takeTurn(ctx context.Context, o protocol.DesiredState, renew bool) error {
	if _, err := host.Interface(o.Machine.IP); err != nil {
		return err
	}
	a.report.update(func(r *protocol.Report) {
		if r.Fence = o.Fence; !renew {
			r.Fence = 0
		}
	})
	step, fence, address := o.Step, o.Fence, o.Machine.IP
	ctx, done := a.orders.while(ctx, func(now protocol.DesiredState) bool {
		return now.Step == step && now.Fence == fence && now.Machine.IP == address
	}, errTurnOver)
	defer done()
	o, err := a.settleForKubeadm(ctx, o)
	if err != nil {
		return err
	}
	if _, err := a.writeKubeletEnv(); err != nil {
		return err
	}
	if o.Step == protocol.StepInit {
		return a.init(ctx, o)
	}
	return a.join(ctx, o)
}

// commit asks until the answer is definite, since a lost answer may have been a yes.
func (a *agent) commit(ctx context.Context) error {
	c, err := a.client()
	if err != nil {
		return err
	}
	f := a.memory.get()
	err = c.Commit(ctx, protocol.Commit{Fence: f.Fence})
	switch code := protocol.CodeOf(err); {
	case err == nil:
		return a.memory.reach(stageMember, f.Fence)
	// An unknown node has lost its place. An expired certificate proves nothing.
	case code != protocol.CodeLeaseLost && (code != protocol.CodeEnrolAgain || expired(f.Identity, time.Now())):
		return fmt.Errorf("committing: %w", err)
	case f.Stage == stageInitDone:
		return errors.Join(err, a.memory.reach(stageInit, f.Fence))
	default:
		return errors.Join(err, a.memory.reach(stageJoin, f.Fence))
	}
}

// wipe undoes an init that was never committed, or a join whose etcd member is known to be gone.
func (a *agent) wipe(ctx context.Context) error {
	a.enter(protocol.PhaseWiping, "")
	if err := kubeadm.Reset(ctx); err != nil {
		return err
	}
	// On a machine that runs etcd outside kubeadm, the data is the cluster's.
	if len(a.orders.get().Etcd) == 0 {
		if err := os.RemoveAll(kubeadm.EtcdDataDir); err != nil {
			return err
		}
	}
	if err := host.SyncFilesystem("/var/lib"); err != nil {
		return err
	}
	return a.memory.reach(stageNew, 0)
}

// authorities fetches the cluster's CAs with their keys, which only a lease opens.
func (a *agent) authorities(ctx context.Context) (map[string]string, error) {
	files, err := a.secrets(ctx, protocol.SecretsRequest{})
	if err == nil && files["ca.key"] == "" {
		return nil, errTurnOver
	}
	return files, err
}

// writePKI places a control plane's CAs, from which kubeadm makes the rest.
func writePKI(files map[string]string, o protocol.DesiredState) error {
	for name, text := range files {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("the rendezvous sent a file named %q", name)
		}
		if _, err := host.WriteFile(filepath.Join(kubeadm.PKIDir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	if len(o.Etcd) == 0 {
		return nil
	}
	return writeEtcdClient(files, kubeadm.EtcdClient, "kube-apiserver-etcd-client")
}

// writeEtcdClient writes base.crt and base.key, for as long as kubeadm's own certificates last.
func writeEtcdClient(files map[string]string, base, name string) error {
	pair, err := issue(pki.Pair{Certificate: files["etcd/ca.crt"], Key: files["etcd/ca.key"]}, pki.Leaf{Name: name})
	if err != nil {
		return err
	}
	return writeFiles(map[string]string{base + ".crt": pair.Certificate, base + ".key": pair.Key})
}

func issue(ca pki.Pair, leaf pki.Leaf) (pki.Pair, error) {
	authority, err := pki.ParseAuthority(ca)
	if err != nil {
		return pki.Pair{}, fmt.Errorf("signing for %s: %w", leaf.Name, err)
	}
	leaf.Client, leaf.Life = true, cmp.Or(leaf.Life, 365*24*time.Hour)
	return authority.Issue(leaf, time.Now())
}

func writeFiles(files map[string]string) error {
	for path, text := range files {
		if _, err := host.WriteFile(path, []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func expired(p pki.Pair, now time.Time) bool {
	certificate, err := pki.ParseCertificate(p.Certificate)
	return err != nil || now.After(certificate.NotAfter)
}
