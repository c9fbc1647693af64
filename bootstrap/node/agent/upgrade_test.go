package agent

import (
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

func TestATrialNeedsAllDuties(t *testing.T) {
	plane := protocol.DesiredState{Machine: manifests.Machine{Runs: []manifests.Duty{manifests.ControlPlane, manifests.Etcd}}}
	member := protocol.DesiredState{Machine: manifests.Machine{Runs: []manifests.Duty{manifests.Worker, manifests.Etcd}}, Etcd: []protocol.Peer{{}}}
	for _, c := range []struct {
		report protocol.Report
		state  protocol.DesiredState
		want   string
	}{
		{protocol.Report{Phase: protocol.PhaseReady, Error: "reaching the rendezvous"}, protocol.DesiredState{}, ""},
		{protocol.Report{Phase: protocol.PhaseReady}, member, "its etcd member is not healthy"},
		{protocol.Report{Phase: protocol.PhaseReady, EtcdReady: true}, member, ""},
		{protocol.Report{Phase: protocol.PhaseReady, Serving: true}, plane, ""},
		{protocol.Report{Phase: protocol.PhaseReady}, plane, "its API server is not ready"},
		{protocol.Report{Phase: protocol.PhaseStarting, Detail: "no kubelet", Error: "exit 1", Serving: true}, plane, "starting: no kubelet; exit 1"},
	} {
		if got := unready(c.report, c.state); got != c.want {
			t.Errorf("%+v lacks %q, want %q", c.report, got, c.want)
		}
	}
}

func TestWhichImagesNeedKubeadm(t *testing.T) {
	image := func(kubernetes, etcd, pause string) osimage.Contents {
		return osimage.Contents{Kubernetes: kubernetes, Images: []osimage.Container{{Name: osimage.Etcd, Ref: etcd}, {Name: osimage.Pause, Ref: pause}}}
	}
	old := image("1.37.2", "3.7.4", "1")
	if !sameKubernetes(old, image("1.37.2", "3.7.4", "2")) || sameKubernetes(old, image("1.37.3", "3.7.4", "1")) || sameKubernetes(old, image("1.37.2", "3.7.5", "1")) {
		t.Error("only Kubernetes, etcd and CoreDNS are kubeadm's")
	}
}

func TestAnOlderEtcdDoesNotJoin(t *testing.T) {
	image := osimage.Contents{Components: map[string]string{osimage.Etcd: "3.6.17"}}
	for least, joins := range map[string]bool{"": true, "3.5.24": true, "3.6.20": true, "3.7.0": false} {
		if err := checkEtcd(image, protocol.DesiredState{LeastEtcd: least}); (err == nil) != joins {
			t.Errorf("beside etcd %q: %v", least, err)
		}
	}
}
