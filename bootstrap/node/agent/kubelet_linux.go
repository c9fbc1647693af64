package agent

import (
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/repair"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const (
	kubeletUnit        = "kubelet.service"
	kubeletCertificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"
)

// systemctl applies a verb to a unit.
type systemctl func(ctx context.Context, verb, unit string) error

// kubeletStarter starts the kubelet, and again when the address changes. Otherwise
// it is systemd's to restart, and an operator's to stop.
type kubeletStarter struct {
	status  *control.Status
	address control.Input[netip.Addr]

	writeEnv  func(netip.Addr) (changed bool, err error)
	systemctl systemctl
}

func (k kubeletStarter) Run(ctx context.Context) {
	if _, err := k.address.Await(ctx, netip.Addr.IsValid); err != nil {
		return
	}
	verb := "start"
	k.status.Keep(ctx, "starting the kubelet", control.Resync, func(ctx context.Context) error {
		changed, err := k.writeEnv(k.address.Get())
		if changed {
			verb = "restart"
		}
		if err == nil && verb != "" {
			if err = k.systemctl(ctx, verb, kubeletUnit); err == nil {
				verb = ""
			}
		}
		return err
	}, k.address)
}

// writeKubeletEnv keeps the address out of kubeadm's files, since a worker's may change.
func writeKubeletEnv(address netip.Addr, f facts) (changed bool, err error) {
	if !address.IsValid() {
		return false, errors.New("the machine has no address yet")
	}
	flags := append([]string{"--node-ip=" + address.String()}, f.Instance.KubeletFlags(f.DesiredState.Machine)...)
	env := host.EnvironmentFile(map[string]string{"KUBELET_EXTRA_ARGS": strings.Join(flags, " ")})
	return host.WriteFile("/run/kiln/kubelet.env", env, 0o644)
}

// kubeletRenewer is for a machine that was off, or cut off, when its kubelet should
// have renewed its certificate, or whose certificate lacks the serial that its name now
// needs. The cluster no longer listens to that kubelet.
type kubeletRenewer struct {
	status  *control.Status
	link    *link
	memory  control.Input[facts]
	desired desiredInput

	read      func() (*x509.Certificate, error)
	sign      func(facts) error
	place     func(pki.Pair) error
	systemctl systemctl
}

func (k kubeletRenewer) Run(ctx context.Context) {
	keepRenewing(ctx, k.status, k.desired, "replacing the kubelet's certificate", k.renew, k.memory)
}

func (k kubeletRenewer) renew(ctx context.Context) error {
	old, err := k.read()
	if old == nil && err == nil || k.memory.Get().Stage != stageMember {
		return err
	}
	// A crash has caught it before it had a spare copy.
	damaged := old == nil
	if damaged {
		old = &x509.Certificate{}
	}
	o := k.desired.Get()
	switch ended := time.Now().After(old.NotAfter) || serialOf(old, nil) < o.Serial; {
	// One that was signed before certificateLife was shortened would outlast it.
	case o.Machine.Plays(manifests.ControlPlane) && (ended || o.Cluster.CertificateLife != "" && pki.Outlasts(old, o.Cluster.Life())):
		err = k.sign(k.memory.Get())
	case ended:
		err = k.fetch(ctx)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	if damaged {
		repair.Repairs.Note(kubeletCertificate, repair.Garbled, "it was replaced by a new certificate")
	} else {
		slog.Info("replaced the kubelet's certificate, which was valid until " + old.NotAfter.Format(time.RFC3339))
	}
	return k.systemctl(ctx, "try-restart", kubeletUnit)
}

// fetch is for a machine that has no CA key.
func (k kubeletRenewer) fetch(ctx context.Context) error {
	csr, keyPEM, err := newRequest()
	if err != nil {
		return err
	}
	files, err := k.link.secrets(ctx, protocol.SecretsRequest{KubeletCSR: csr})
	if err != nil {
		return err
	}
	return k.place(pki.Pair{Certificate: files[protocol.KubeletFile], Key: keyPEM})
}

// signForKubelet gives a control plane's kubelet its first certificate.
// Left to itself it would ask its own API server, which is not up yet,
// and then pause for up to half a minute.
func signForKubelet(f facts) error {
	key, err := os.ReadFile(kubeadm.PKIDir + "/ca.key")
	if err != nil {
		return err
	}
	o := f.DesiredState
	pair, err := issue(pki.Pair{Certificate: f.ClusterCA, Key: string(key)}, pki.Kubelet(o.Machine.Name, o.Cluster.Life(), protocol.SerialGroups(o.Serial)...))
	if err != nil {
		return err
	}
	return placeKubeletCertificate(pair)
}

// placeKubeletCertificate makes a link, since the kubelet renews nothing else.
func placeKubeletCertificate(pair pki.Pair) error {
	signed := strings.Replace(kubeletCertificate, "current", "kiln", 1)
	if err := writeFiles(map[string]string{signed: pair.Certificate + pair.Key}); err != nil {
		return err
	}
	return renameio.Symlink(signed, kubeletCertificate)
}
