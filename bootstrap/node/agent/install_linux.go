package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/revocation"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// kubeadmInstaller is the installer of a real machine.
type kubeadmInstaller struct {
	status  *control.Status
	link    *link
	memory  *memory
	desired desiredInput
	address control.Input[netip.Addr]
	image   osimage.Contents
}

func (k kubeadmInstaller) install(ctx context.Context, o protocol.DesiredState) error {
	if _, err := writeKubeletEnv(k.address.Get(), k.memory.Get()); err != nil {
		return err
	}
	// A failed try is wiped, and that must not take data which it did not make.
	if k.memory.Get().Stage == stageNew && o.Machine.Plays(manifests.ControlPlane) && len(o.Etcd) == 0 && host.Exists(kubeadm.EtcdDataDir+"/member") {
		return errAnotherEtcd
	}
	if o.Step == protocol.StepInit {
		return k.init(ctx, o)
	}
	return k.join(ctx, o)
}

// wipe undoes an init that was never committed, or a join whose etcd member is known to be gone.
func (k kubeadmInstaller) wipe(ctx context.Context) error {
	k.status.Enter(protocol.PhaseWiping, "")
	if err := kubeadm.Reset(ctx); err != nil {
		return err
	}
	// On a machine that runs etcd outside kubeadm, the data is the cluster's.
	if len(k.desired.Get().Etcd) == 0 && host.Exists(kubeadm.EtcdDataDir) {
		// The folder may be a file system of its own.
		if err := errors.Join(os.RemoveAll(kubeadm.EtcdDataDir+"/member"), host.SyncFilesystem(kubeadm.EtcdDataDir)); err != nil {
			return err
		}
	}
	if err := host.SyncFilesystem("/var/lib"); err != nil {
		return err
	}
	return k.memory.reach(stageNew, 0)
}

// authorities fetches the cluster's CAs with their keys, which only a lease opens.
func (k kubeadmInstaller) authorities(ctx context.Context) (map[string]string, error) {
	files, err := k.link.secrets(ctx, protocol.SecretsRequest{})
	if err == nil && files["ca.key"] == "" {
		return nil, errWithdrawn
	}
	return files, err
}

// furnish places all that a control plane needs before kubeadm runs.
func (k kubeadmInstaller) furnish(ctx context.Context, secrets map[string]string, o protocol.DesiredState) error {
	files, err := kubeadm.APIServerFiles(o, secrets[protocol.EncryptionKeyFile])
	if err != nil {
		return err
	}
	if err := errors.Join(files.Write(), writePKI(secrets, o)); err != nil {
		return err
	}
	if err := revocation.Furnish(k.desired.Get().Revocations); err != nil {
		return err
	}
	return kubeadm.Certify(ctx, o, k.image)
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
