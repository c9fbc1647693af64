package protocol

import (
	"net/netip"
	"net/url"
	"testing"

	"github.com/kiln/kiln/manifests"
)

func TestProxyEnvironment(t *testing.T) {
	m, err := manifests.Parse("c.yaml", []byte(`{apiVersion: kiln/v1, name: demo, cluster: {
	  endpoint: {mode: external, address: "lb.example:443"},
	  proxy: {https: "http://p.example:3128", username: u, password: {env: P}, noProxy: [.corp.example]}}}`), nil)
	if err != nil {
		t.Fatal(err)
	}
	const password = "a@b/c:d %e $(f) \"g\""
	env := DesiredState{
		Cluster: m.Cluster, Secrets: manifests.SecretValues{"env:P": []byte(password)},
		Machine: manifests.Machine{Name: "w1", IP: netip.MustParseAddr("192.0.2.7")},
	}.ProxyEnvironment()
	u, err := url.Parse(env["HTTPS_PROXY"])
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := u.User.Password(); got != password || u.Host != "p.example:3128" || len(env) != 2 {
		t.Errorf("got %v", env)
	}
	if want := "localhost,127.0.0.0/8,::1,w1,192.0.2.7,.svc,.cluster.local,10.233.64.0/18,10.233.0.0/18,lb.example,.corp.example"; env["NO_PROXY"] != want {
		t.Errorf("NO_PROXY is %s", env["NO_PROXY"])
	}
	if env := (DesiredState{}).ProxyEnvironment(); len(env) > 0 {
		t.Errorf("without a proxy: %v", env)
	}
}
