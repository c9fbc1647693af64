package join

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

func TestAKubeletGetsACloudsNamesAndNoOthers(t *testing.T) {
	m := must.Get(manifests.Parse("cluster.yaml", []byte(`{apiVersion: kiln/v1, name: demo, cluster: {cloudProvider: external, network: {pods: 10.244.0.0/16, services: 10.96.0.0/16},
endpoint: {mode: external, address: "lb.example:6443"}, apiServer: {certSANs: ["*.api.example", 192.0.2.50]}}}`), nil))
	at := netip.MustParseAddr
	h := newHosts(protocol.DesiredState{
		Cluster: m.Cluster, Declared: map[string]string{"cp9": "cp9"}, ControlPlanes: []protocol.Peer{{Name: "cp1", Address: at("192.0.2.1")}},
		Etcd: []protocol.Peer{{Name: "e1", Address: at("192.0.2.2")}}, Balancers: []protocol.Peer{{Name: "lb1", Address: at("192.0.2.3")}},
	})
	h.admitted, h.listed = map[string][]string{"w2": {"w2"}, "192.0.2.6": {"w2"}}, map[string][]string{"203.0.113.6": {"w2"}}
	for want, all := range map[string]string{
		"":                  "w1 192.0.2.5 203.0.113.5 ip-5.ec2.internal 2001:db8::5",
		"API server goes":   "cp1 192.0.2.1 192.0.2.3 LB.example. x.api.example 192.0.2.50 ::ffff:192.0.2.50 kubernetes.default 10.96.0.1 localhost 127.0.0.1",
		"no machine's":      "* *.example hook.ns.svc hook.ns.svc.cluster.local 10.96.0.10 10.244.1.1 ::1 169.254.169.254",
		"another machine's": "w2 W2 192.0.2.6 cp9 e1 192.0.2.2",
		"lists it too":      "203.0.113.6",
	} {
		for host := range strings.FieldsSeq(all) {
			h.listed[normal(host)] = append(h.listed[normal(host)], "w1")
			if err := h.check(protocol.Admission{Name: "w1", Address: at("192.0.2.5")}, []string{host}); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", host, err, want)
			}
		}
	}
	if h.check(protocol.Admission{Name: "w1"}, []string{"unlisted.example"}) == nil || h.check(protocol.Admission{Name: "w1", Address: at("192.0.2.50")}, []string{"192.0.2.50"}) == nil {
		t.Error("it got a name that its Node does not list, or an address that has become the API's")
	}
}

func TestARequestOfARevokedMachineIsNotItsReplacements(t *testing.T) {
	now := time.Now()
	revoked := protocol.Revocations{}.With(now, protocol.Revocation{Kind: protocol.RevokedNode, Name: "w1.lab", Serial: 10, Until: now.Add(time.Hour)})
	csr := request(t, "system:node:w1.lab", []string{kubeletGroup})
	token, renewal := byToken(kubeletClientSigner, csr), requestSpec{csr, kubeletClientSigner, nil, "system:node:w1.lab", []string{kubeletGroup}}
	for group, want := range map[string]uint64{"none": 0, serialGroup + "9": 0, serialGroup + "11": 11, protocol.SerialGroup(10): 10} {
		for _, spec := range []requestSpec{token, renewal} {
			spec.Groups = append(spec.Groups, group)
			if c, err := readClaim(spec, revoked); c.serial != want || (err != nil) != (want == 0) {
				t.Errorf("%s in %s: got the serial %d and %v", spec.Username, group, c.serial, err)
			}
		}
	}
}
