package coredns

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/manifests"
)

const kubeadms = `.:53 {
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       ttl 30
    }
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
    reload
}
`

func TestCorefile(t *testing.T) {
	if got, err := corefile(kubeadms, manifests.DNS{}, true); err != nil || got != kubeadms {
		t.Errorf("without settings: %v\n%s", err, got)
	}
	if got, _ := corefile(kubeadms, manifests.DNS{}, false); !strings.Contains(got, "ttl 30\n    }\n    reload\n") {
		t.Errorf("without any server:\n%s", got)
	}
	got, _ := corefile(kubeadms, manifests.DNS{
		Upstreams: []string{"192.0.2.1", "[2001:db8::1]:5353"}, Hosts: map[string][]string{"a.example": {"192.0.2.7", "2001:db8::7"}},
		ExternalZone: "outer.example", EndpointPodNames: true,
	}, false)
	if want := `.:53 {
    hosts {
       192.0.2.7 a.example
       2001:db8::7 a.example
       fallthrough
    }
    k8s_external outer.example
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       endpoint_pod_names
       ttl 30
    }
    forward . 192.0.2.1 [2001:db8::1]:5353 {
       max_concurrent 1000
    }
    reload
}
`; got != want {
		t.Errorf("with all settings:\n%s", got)
	}
	if _, err := corefile(".:53 {\n}\n", manifests.DNS{}, true); err == nil {
		t.Error("settings would be dropped from an unknown Corefile without a word")
	}
}

func TestChangingACorefileIsLikeMakingIt(t *testing.T) {
	const stub = "corp.example:53 {\n    forward . 192.0.2.9\n    hosts {\n       192.0.2.8 own\n    }\n}\n"
	all := []manifests.DNS{{}, {Upstreams: []string{"192.0.2.1", "192.0.2.2:53"}}, {Hosts: map[string][]string{"a.example": {"192.0.2.7"}}, ExternalZone: "outer.example", EndpointPodNames: true}}
	for _, from := range all {
		for _, to := range all {
			old, _ := corefile(kubeadms, from, true)
			want, _ := corefile(kubeadms, to, true)
			if got, err := changeCorefile(stub+old+stub, to, true); err != nil || got != stub+want+stub {
				t.Errorf("from %v to %v: %v\n%s", from, to, err, got)
			}
		}
	}
	deaf, _ := corefile(kubeadms, manifests.DNS{}, false)
	if got, err := changeCorefile(deaf, all[1], false); err != nil || !strings.Contains(got, "forward . 192.0.2.1 192.0.2.2:53 {") {
		t.Errorf("the first upstreams: %v\n%s", err, got)
	}
}
