package keyring

import (
	"fmt"
	"net/url"

	"github.com/kiln/kiln/manifests"
)

// rendezvousProxy is the URL, with its login, of the proxy on the way to the rendezvous.
func rendezvousProxy(m manifests.Manifest) (string, error) {
	if !m.Rendezvous.ThroughProxy {
		return "", nil
	}
	proxy := m.Cluster.Proxy
	u, err := url.Parse(proxy.HTTPS)
	if err != nil {
		return "", fmt.Errorf("cluster.proxy.https: %w", err)
	}
	if proxy.Username != "" {
		password := m.Secrets.Password(proxy.Password)
		if password == "" && proxy.Password != (manifests.Secret{}) {
			return "", manifests.Inputf("with rendezvous.throughProxy, user-data holds the proxy's login; make cluster.proxy.password readable to kiln render")
		}
		u.User = url.UserPassword(proxy.Username, password)
	}
	return u.String(), nil
}
