//go:build e2e

package page

import (
	"errors"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

// answer waits for a step of the upgrade, the node's own or a job, and says that of it.
func (n *node) answer(step protocol.UpgradeStep, r protocol.UpgradeReport) {
	n.t.Helper()
	harness.Eventually(n.t, time.Minute, string(step)+" of "+r.Name, func() error {
		orders, err := n.Poll(n.t.Context(), "")
		if u := orders.Upgrade; u != nil && u.Step == step {
			r.ID = u.ID
		}
		for _, job := range orders.UpgradeJobs {
			if job.Step == step && job.Name == r.Name {
				r.ID = job.ID
			}
		}
		if r.ID == 0 {
			return errors.Join(errors.New("it is not ordered"), err)
		}
		return n.Upgraded(n.t.Context(), r)
	})
}

func TestARollout(t *testing.T) {
	s, b := newSite(t, 1, "2m", "{control-plane: {count: 1}, worker: {count: 3}}"), newBrowser(t)
	version := s.Manifest.Image.Kubernetes
	ready := func(root string, serving bool) protocol.Report {
		return protocol.Report{Phase: protocol.PhaseReady, Serving: serving, Booted: protocol.Booted{Slots: protocol.Slots{Arch: "amd64", Running: root}, Kubernetes: version}}
	}
	plane := s.boot("control-plane", called("cp-1"), "")
	plane.join(protocol.PhaseInit, true)
	plane.say(ready("old", true))
	nodes := map[string]*node{"cp-1": plane}
	for _, name := range []string{"worker-1", "worker-2", "worker-3"} {
		nodes[name] = s.boot("worker", called(name), "")
		nodes[name].join(protocol.PhaseJoining, false)
		nodes[name].say(ready("old", false))
	}
	link, _ := s.relay()
	b.open(link)
	b.shows("#total", "4 of 4")
	b.is(`document.querySelector("#rollout").hidden`, "true")

	certificate, err := s.State.Operator(time.Now())
	harness.Must(t, err)
	operator, err := client.New(s.Manifest.Rendezvous.URLs, s.State.Pin(), certificate)
	harness.Must(t, err)
	defer operator.Close()
	_, err = operator.Upgrade(t.Context(), protocol.UpgradeRequest{PatienceSeconds: 60, Image: &protocol.Image{
		Repository: "registry.example.com/os", Digest: "sha256:5feceb66ffc86f38d952786c6d696c79", Kubernetes: version, Etcd: "3.7.4",
		Builds: []protocol.ImageBuild{{Arch: "amd64", RootHash: "new"}},
	}})
	harness.Must(t, err)
	plane.answer(protocol.UpgradeStage, protocol.UpgradeReport{Name: "cp-1", Waiting: "writing the idle slot, 40%"})
	b.shows("#rollout", "running", "4 to stage", "cp-1: staging the image: writing the idle slot, 40%")
	for name, n := range nodes {
		n.answer(protocol.UpgradeStage, protocol.UpgradeReport{Name: name})
	}
	for _, step := range []protocol.UpgradeStep{protocol.UpgradeDrain, protocol.UpgradeKubeadm, protocol.UpgradeReboot} {
		plane.answer(step, protocol.UpgradeReport{Name: "cp-1"})
	}
	plane.say(ready("new", true))
	plane.answer(protocol.UpgradeUncordon, protocol.UpgradeReport{Name: "cp-1"})
	plane.answer(protocol.UpgradeAddons, protocol.UpgradeReport{})
	plane.answer(protocol.UpgradeDrain, protocol.UpgradeReport{Name: "worker-1", Waiting: "shop/cart-0 may not be evicted (it would violate the pod's disruption budget)"})
	b.shows("#rollout", "1 done, 1 at their turn, 2 staged", "worker-1: draining: shop/cart-0")
	b.shows("#nodes", "being upgraded: draining")
	b.screenshot("running")

	plane.answer(protocol.UpgradeDrain, protocol.UpgradeReport{Name: "worker-1"})
	nodes["worker-1"].answer(protocol.UpgradeKubeadm, protocol.UpgradeReport{Name: "worker-1", Failure: markup("failure")})
	plane.answer(protocol.UpgradeUncordon, protocol.UpgradeReport{Name: "worker-1"})
	b.shows("#rollout", "stopped", "worker-1: "+markup("failure"), "ended")
	b.is(`document.querySelectorAll("main :is(marquee, img, script)").length`, "0")
	b.screen(360, 740, "dark")
	b.is(widths, "360,360")
	b.screenshot("stopped")
}
