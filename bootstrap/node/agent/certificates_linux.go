package agent

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/daemons"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/renewal"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// staleMark, with a static pod's name, is there while that pod runs on a replaced certificate.
const staleMark = "/run/kiln/stale-"

var (
	etcdMemberFile    = renewal.File{Name: "etcd-member", Path: daemons.EtcdCert, CA: strings.TrimSuffix(daemons.EtcdCA, ".crt")}
	kubeletClientFile = renewal.File{Name: "kubelet-client", Path: kubeletCertificate}
	kubeletServerFile = renewal.File{Name: "kubelet-server", Path: strings.Replace(kubeletCertificate, "client", "server", 1)}
)

// keepRenewing is Keep at an interval that follows the certificates' life.
// Each signer has a controller of its own, so that one that is away holds up no other.
func keepRenewing(ctx context.Context, status *control.Status, desired desiredInput, task string, renew func(context.Context) error, triggers ...control.Trigger) {
	control.Jobs(ctx, desired, func(o protocol.DesiredState) []control.Job {
		life := o.Cluster.Life()
		return []control.Job{{ID: life.String(), Run: func(ctx context.Context) {
			status.Keep(ctx, task, min(life/24, control.Resync), renew, triggers...)
		}}}
	})
}

// fileRenewer renews the certificates that the machine signs itself, and reports all that it has.
type fileRenewer struct {
	status  *control.Status
	memory  control.Input[facts]
	desired desiredInput

	// renew also restarts what has read the old certificate.
	renew func(ctx context.Context, f renewal.File, life time.Duration) error
	read  func(renewal.File) (*x509.Certificate, error)
}

func (r fileRenewer) Run(ctx context.Context) {
	keepRenewing(ctx, r.status, r.desired, "renewing certificates", func(ctx context.Context) (err error) {
		for _, f := range r.ownFiles() {
			err = errors.Join(err, r.renew(ctx, f, r.desired.Get().Cluster.Life()))
		}
		return errors.Join(err, r.report())
	}, r.memory, &r.status.Report)
}

// ownFiles are those that the machine signs itself. Until it is a member, kubeadm may be writing them.
func (r fileRenewer) ownFiles() []renewal.File {
	files := []renewal.File{etcdMemberFile}
	if f := r.memory.Get(); f.Stage == stageMember && f.DesiredState.Machine.Plays(manifests.ControlPlane) {
		files = append(files, renewal.ControlPlane(kubeadm.Dir)...)
	}
	return files
}

func (r fileRenewer) report() error {
	var all []protocol.Certificate
	var errs []error
	for _, f := range append(r.ownFiles(), kubeletClientFile, kubeletServerFile) {
		c, err := r.read(f)
		if errs = append(errs, err); c != nil {
			all = append(all, protocol.Certificate{Name: f.Name, Expires: c.NotAfter, ID: f.ID(c)})
		}
	}
	f := r.memory.Get()
	for name, pair := range map[string]pki.Pair{"rendezvous-client": f.Identity, "kiln-boot-client": f.Reader} {
		if c, err := pki.ParseCertificate(pair.Certificate); err == nil {
			all = append(all, protocol.Certificate{Name: name, Expires: c.NotAfter})
		}
	}
	slices.SortFunc(all, func(x, y protocol.Certificate) int {
		return cmp.Or(x.Expires.Compare(y.Expires), strings.Compare(x.Name, y.Name))
	})
	serial := min(serialOf(r.read(kubeletClientFile)), serialOf(pki.ParseCertificate(f.Reader.Certificate)))
	r.status.Report.Update(func(report *protocol.Report) { report.Certificates, report.Revocations.Serial = all, serial })
	return errors.Join(errs...)
}

func renewAndRestart(ctx context.Context, f renewal.File, life time.Duration) error {
	err := renewFile(f, life)
	if f.Reader != "" && host.Exists(staleMark+f.Reader) {
		err = errors.Join(err, restartStaticPod(ctx, f.Reader))
	}
	return err
}

func renewFile(f renewal.File, life time.Duration) error {
	old, err := f.Read()
	if old == nil || !pki.Due(old, time.Now(), life) {
		return err
	}
	if f.Reader != "" {
		if _, err := host.WriteFile(staleMark+f.Reader, nil, 0o600); err != nil {
			return err
		}
	}
	if err := f.Renew(old, time.Now(), life); err != nil {
		return errors.Join(err, os.RemoveAll(staleMark+f.Reader))
	}
	slog.Debug("renewed the certificate " + f.Name)
	return nil
}

// restartStaticPod removes the container, since the kubelet backs off from one that has merely stopped.
func restartStaticPod(ctx context.Context, name string) error {
	out, err := host.Command{Args: []string{"crictl", "ps", "--quiet", "--name", "^" + name + "$", "--label", "io.kubernetes.pod.namespace=kube-system"}}.Output(ctx)
	if ids := strings.Fields(string(out)); len(ids) > 0 {
		err = host.Run(ctx, append([]string{"crictl", "--timeout", "30s", "rm", "--force"}, ids...)...)
	}
	if err != nil {
		return err
	}
	return os.Remove(staleMark + name)
}

// identityRenewer is early so that no call is refused. An identity that has expired is mended by enrolling again, too.
type identityRenewer struct {
	identity
	link    *link
	desired desiredInput
}

func (r identityRenewer) Run(ctx context.Context) {
	keepRenewing(ctx, r.status, r.desired, "renewing the rendezvous certificate", r.renew)
}

func (r identityRenewer) renew(ctx context.Context) error {
	old, err := pki.ParseCertificate(r.memory.Get().Identity.Certificate)
	if err != nil || time.Until(old.NotAfter) > r.desired.Get().Cluster.Life()/3 {
		return err
	}
	ticket, err := r.ticket()
	if err == nil {
		err = r.enrol(ctx, ticket)
	}
	if err != nil {
		return err
	}
	c, err := r.connect(ticket)
	if err == nil {
		r.link.current.Store(&c)
	}
	return err
}

// newRequest returns a certificate request and its new key, as PEM.
func newRequest() (csr, keyPEM string, err error) {
	key, keyPEM, err := newKey()
	if err == nil {
		csr, err = pki.NewCSR(key)
	}
	return csr, keyPEM, err
}
