//go:build e2e

package page

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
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

// upgrade begins one to newImage.
func (s *site) upgrade() {
	_, err := s.operator().Upgrade(s.t.Context(), protocol.UpgradeRequest{PatienceSeconds: 60, Image: &protocol.Image{
		Repository: "registry.example.com/os", Digest: "sha256:5feceb66ffc86f38d952786c6d696c79", Kubernetes: s.Manifest.Image.Kubernetes, Etcd: "3.7.4",
		Builds: []protocol.ImageBuild{{Arch: "amd64", RootHash: newImage}},
	}})
	harness.Must(s.t, err)
}

func TestAnUpgrade(t *testing.T) {
	t.Parallel()
	s, b := newSite(t, 1, "2m", "{control-plane: {count: 1}, worker: {count: 3}}"), newBrowser(t)
	version, all := s.Manifest.Image.Kubernetes, s.form(3)
	plane, nodes := all[0], map[string]*node{"cp-1": all[0], "worker-1": all[1], "worker-2": all[2], "worker-3": all[3]}
	link, _ := s.relay()
	b.open(link)
	b.shows("#total", "4 of 4")
	b.is(`document.querySelector("#rollout").hidden`, "true")

	s.upgrade()
	plane.answer(protocol.UpgradeStage, protocol.UpgradeReport{Name: "cp-1", Waiting: "writing the idle slot, 40%"})
	b.shows("#rollout", "running", "4 to stage", "cp-1: staging the image: writing the idle slot, 40%")
	for name, n := range nodes {
		n.answer(protocol.UpgradeStage, protocol.UpgradeReport{Name: name})
	}
	for _, step := range []protocol.UpgradeStep{protocol.UpgradeDrain, protocol.UpgradeKubeadm, protocol.UpgradeReboot} {
		plane.answer(step, protocol.UpgradeReport{Name: "cp-1"})
	}
	plane.say(s.ready(newImage, true))
	plane.answer(protocol.UpgradeUncordon, protocol.UpgradeReport{Name: "cp-1"})
	plane.answer(protocol.UpgradeAddons, protocol.UpgradeReport{})
	plane.answer(protocol.UpgradeDrain, protocol.UpgradeReport{Name: "worker-1", Waiting: "shop/cart-0 may not be evicted (it would violate the pod's disruption budget)"})
	b.shows("#rollout", "1 done, 1 in progress, 2 staged", "worker-1: draining: shop/cart-0")
	b.shows("#nodes", "being upgraded: draining")
	b.shows("#health", "upgrading")
	b.shows("#rollout, #facts", "Image "+newImage[:12], newImage[:12]+"\n"+version+" (1)", oldImage[:12]+"\n"+version+" (3)")
	b.is(`[...document.querySelectorAll("#nodes .image code")].map(e => e.textContent)`, newImage[:12]+strings.Repeat(","+oldImage[:12], 3))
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

// desires waits for a desired state of which wanted holds.
func (n *node) desires(what string, wanted func(protocol.DesiredState) bool) (desired protocol.DesiredState) {
	n.t.Helper()
	harness.Eventually(n.t, time.Minute, what, func() (err error) {
		if desired, err = n.Poll(n.t.Context(), ""); err == nil && !wanted(desired) {
			err = errors.New("it is not asked for")
		}
		return err
	})
	return desired
}

func TestAnApply(t *testing.T) {
	t.Parallel()
	s, b := newSite(t, 1, "2m", "{control-plane: {count: 1}, worker: {count: 2}}"), newBrowser(t)
	nodes := s.form(2)
	var plane protocol.Report
	for i, n := range slices.Backward(nodes) {
		plane = s.ready(oldImage, i == 0)
		plane.Parts = n.desires("its parts", func(d protocol.DesiredState) bool { return d.Parts != nil }).Parts
		n.say(plane)
	}
	link, _ := s.relay()
	b.open(link)
	b.shows("#total", "3 of 3")
	b.is(`document.querySelector("#change").hidden`, "true")

	changed, err := manifests.Load(s.Path("cluster.yaml"), []string{"cluster.node.kubelet.config.maxPods=50", "image.addons=[local-volumes]", "cluster.addons.local-volumes={}"})
	harness.Must(t, err)
	changed.Cluster.FeatureGates = map[string]bool{"Gone": true}
	_, err = s.operator().Change(t.Context(), protocol.ChangeRequest{Manifest: changed})
	harness.Must(t, err)
	desired := nodes[0].desires("its step", func(d protocol.DesiredState) bool { return d.ApplyStep != nil })
	plane.ApplyStep = protocol.ApplyReport{Number: desired.ApplyStep.Number, Manifest: desired.ApplyStep.Manifest, Doing: "restarting the kubelet"}
	nodes[0].say(plane)
	b.shows("#change", "running", " to go", "cp-1: restarting the kubelet")
	b.shows("#health, #facts", "applying", "local-volumes\nnot all applied yet")
	b.shows("#problems", "Mistake in the manifest: cluster.featureGates.Gone")
	b.screenshot("running")

	plane.Addons, plane.ApplyStep.Doing, plane.ApplyStep.Failure = desired.Addons, "", markup("failure")
	nodes[0].say(plane)
	b.shows("#change", "stopped", markup("failure"))
	b.shows("#problems", "run kiln apply again")
	b.shows("#facts", "local-volumes\napplied")
	b.is("document.title", "harbour: running, 1 problem, apply stopped · Kiln")
	b.screenshot("stopped")
}
