//go:build cluster

package lifecycle

import (
	"crypto/tls"
	"errors"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

// oldCredentials are certificates from the last release, of which nobody has a record.
type oldCredentials struct{ kubeconfig, kubelet *kube.Client }

// takeOldCredentials has the release revoke the worker, and replace it under its name.
func takeOldCredentials(c cluster) oldCredentials {
	config := must.Get(kube.ParseKubeconfig([]byte(c.Run("kubeconfig"))))
	old := oldCredentials{kubeconfig: must.Get(kube.New(config))}
	text := []byte(c.Exec(theWorker, "cat", "/var/lib/kubelet/pki/kubelet-client-current.pem"))
	config.Certificate = must.Get(tls.X509KeyPair(text, text))
	old.kubelet = must.Get(kube.New(config))

	c.Run("node", "revoke", theWorker, "--yes")
	c.destroy(theWorker)
	harness.Must(c.t, old.kubeconfig.Delete(c.t.Context(), nodes+theWorker))
	c.Run("lab", "start", theWorker)
	c.awaitReady(theWorker)
	return old
}

// whileOld is for today's rendezvous with the release's nodes.
func (old oldCredentials) whileOld(c cluster) {
	c.says("STILL WORK on "+firstPlane, "node", "revoke", "gone", "--forgotten", "--yes")
	c.says("too old to refuse revoked certificates", "status")
	c.refuses(1, "run kiln upgrade first", "kubeconfig", "--user", "alice")
	_, err := old.kubelet.Raw(c.t.Context(), "/api")
	harness.Must(c.t, err)
}

func (old oldCredentials) afterUpgrade(c cluster) {
	refused := func(api *kube.Client) error {
		if _, err := api.Raw(c.t.Context(), "/api"); err == nil || !strings.Contains(err.Error(), "has been revoked") {
			return errors.Join(errors.New("it is not refused as revoked"), err)
		}
		return nil
	}
	c.await("the worker that the release revoked is refused", func() error { return refused(old.kubelet) })
	c.awaitText("/api/v1/namespaces/kube-system/configmaps/kubeadm-config", "authorization-config")

	_, err := old.kubeconfig.Raw(c.t.Context(), "/api")
	harness.Must(c.t, err)
	c.says("refused by the API server on "+firstPlane, "credential", "revoke", "--user", "kiln:owner", "--forgotten", "--yes")
	harness.Must(c.t, refused(old.kubeconfig))
	c.awaitReady(firstPlane, theWorker)
	c.runsPods("replaced")
}
