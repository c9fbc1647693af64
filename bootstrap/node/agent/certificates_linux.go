package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/kiln/kiln/bootstrap/internal/host"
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

// keepCertificates has a task for each signer, so that one that is away holds up no other.
func (a *agent) keepCertificates(ctx context.Context) {
	for ctx.Err() == nil {
		life := a.orders.get().Cluster.Life()
		same, stop := a.orders.while(ctx, func(o protocol.DesiredState) bool { return o.Cluster.Life() == life }, nil)
		a.renewEvery(same, min(life/24, resync))
		stop()
	}
}

func (a *agent) renewEvery(ctx context.Context, interval time.Duration) {
	go a.keep(ctx, "renewing the rendezvous certificate", interval, a.renewIdentity)
	go a.keep(ctx, "replacing the kubelet's certificate", interval, a.reviveKubelet)
	a.keep(ctx, "renewing certificates", interval, func(ctx context.Context) error {
		return errors.Join(a.renewFiles(ctx), a.reportCertificates())
	}, a.memory, &a.report)
}

// ownFiles are those that the machine signs itself. Until it is a member, kubeadm may be writing them.
func (a *agent) ownFiles() []renewal.File {
	files := []renewal.File{etcdMemberFile}
	if f := a.memory.get(); f.Stage == stageMember && f.DesiredState.Machine.Plays(manifests.ControlPlane) {
		files = append(files, renewal.ControlPlane(kubeadm.Dir)...)
	}
	return files
}

func (a *agent) renewFiles(ctx context.Context) error {
	var errs []error
	for _, f := range a.ownFiles() {
		errs = append(errs, renewFile(f, a.orders.get().Cluster.Life()))
		if f.Reader != "" && host.Exists(staleMark+f.Reader) {
			errs = append(errs, restartStaticPod(ctx, f.Reader))
		}
	}
	return errors.Join(errs...)
}

func renewFile(f renewal.File, life time.Duration) error {
	old, err := f.Read()
	// An etcd member of an earlier release has no key, and a certificate that lasts as long as its CA.
	if old == nil || !pki.Due(old, time.Now(), life) || !host.Exists(f.CA+".key") {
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

func (a *agent) reportCertificates() error {
	var all []protocol.Certificate
	var errs []error
	for _, f := range append(a.ownFiles(), kubeletClientFile, kubeletServerFile) {
		c, err := f.Read()
		if errs = append(errs, err); c != nil {
			all = append(all, protocol.Certificate{Name: f.Name, Expires: c.NotAfter})
		}
	}
	f := a.memory.get()
	for name, pair := range map[string]pki.Pair{"rendezvous-client": f.Identity, "kiln-boot-client": f.Reader} {
		if c, err := pki.ParseCertificate(pair.Certificate); err == nil {
			all = append(all, protocol.Certificate{Name: name, Expires: c.NotAfter})
		}
	}
	slices.SortFunc(all, func(a, b protocol.Certificate) int {
		return cmp.Or(a.Expires.Compare(b.Expires), strings.Compare(a.Name, b.Name))
	})
	a.report.update(func(r *protocol.Report) { r.Certificates = all })
	return errors.Join(errs...)
}

// renewIdentity is early so that no call is refused. One that has expired is mended by enrolling again, too.
func (a *agent) renewIdentity(ctx context.Context) error {
	old, err := pki.ParseCertificate(a.memory.get().Identity.Certificate)
	if err != nil || time.Until(old.NotAfter) > a.orders.get().Cluster.Life()/3 {
		return err
	}
	ticket, err := readTicket(protocol.TicketPath)
	if err == nil {
		err = a.identify(ctx, ticket)
	}
	if err != nil {
		return err
	}
	c, err := a.dialAsNode(ticket)
	if err == nil {
		a.rendezvous.Store(c)
	}
	return err
}

// reviveKubelet is for a machine that was off, or cut off, when its kubelet should
// have renewed. The cluster no longer listens to that kubelet.
func (a *agent) reviveKubelet(ctx context.Context) error {
	old, err := kubeletClientFile.Read()
	if old == nil || a.memory.get().Stage != stageMember {
		return err
	}
	o := a.orders.get()
	switch ended := time.Now().After(old.NotAfter); {
	// One that was signed before certificateLife was shortened would outlast it.
	case o.Machine.Plays(manifests.ControlPlane) && (ended || o.Cluster.CertificateLife != "" && pki.Outlasts(old, o.Cluster.Life())):
		err = a.signForKubelet()
	case ended:
		err = a.fetchForKubelet(ctx)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	slog.Info("replaced the kubelet's certificate, which was valid until " + old.NotAfter.Format(time.RFC3339))
	return host.Systemctl(ctx, "try-restart", kubeletUnit)
}

// fetchForKubelet is for a machine that has no CA key.
func (a *agent) fetchForKubelet(ctx context.Context) error {
	csr, keyPEM, err := newRequest()
	if err != nil {
		return err
	}
	files, err := a.secrets(ctx, protocol.SecretsRequest{KubeletCSR: csr})
	if err != nil {
		return err
	}
	if files[protocol.KubeletFile] == "" {
		return errors.New("the rendezvous is of an older Kiln, which signs for no kubelet")
	}
	return placeKubeletCertificate(pki.Pair{Certificate: files[protocol.KubeletFile], Key: keyPEM})
}

// newRequest returns a certificate request and its new key, as PEM.
func newRequest() (csr, keyPEM string, err error) {
	key, keyPEM, err := newKey()
	if err == nil {
		csr, err = pki.NewCSR(key)
	}
	return csr, keyPEM, err
}

// placeKubeletCertificate makes a link, since the kubelet renews nothing else.
func placeKubeletCertificate(pair pki.Pair) error {
	signed := strings.Replace(kubeletCertificate, "current", "kiln", 1)
	if err := writeFiles(map[string]string{signed: pair.Certificate + pair.Key}); err != nil {
		return err
	}
	return renameio.Symlink(signed, kubeletCertificate)
}
