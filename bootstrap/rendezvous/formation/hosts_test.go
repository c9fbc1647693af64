package formation

import (
	"net/netip"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
)

const hostedManifest = "image: {layers: [rendezvous]}\nroles: {control-plane: {count: 1}, worker: {count: 1}}\n"

// A control plane asks its own member, so its calls say nothing of how a worker's arrive.
func TestWorkersMayComeThroughABalancer(t *testing.T) {
	for url, want := range map[string]protocol.Code{"https://198.18.0.1:7443": protocol.CodePending, "https://api.example.com:7443": ""} {
		f := start(t, hostedManifest+`rendezvous: {hosted: true, urls: ["`+url+`"]}`)
		f.Hosts().RunOn(1)
		f.enrolled("control-plane", "cp")
		worker := f.machine("worker", "w")
		if worker.Source = netip.MustParseAddr("198.18.0.200"); protocol.CodeOf(f.try(worker)) != want {
			t.Errorf("at %s: got %v, want %q", url, f.try(worker), want)
		}
	}
}

func TestTheHostsAreWipedLast(t *testing.T) {
	f := start(t, hostedManifest+"rendezvous: {hosted: true}")
	f.Hosts().RunOn(1)
	plane, worker := f.enrolled("control-plane", "cp"), f.enrolled("worker", "w")
	for _, done := range []bool{false, true} {
		plan, err := f.Remove(f.now, protocol.RemoveRequest{All: true})
		f.ok(err)
		if _, err := f.DesiredState(plane.Key); plan.Done != done || (protocol.CodeOf(err) == protocol.CodeWipe) != done {
			t.Errorf("done: %t, want %t; the control plane is told %v", plan.Done, done, err)
		}
		f.ok(f.Wiped(f.now, worker.Key))
	}
}

func TestNoUpgradeTakesTheRendezvousAway(t *testing.T) {
	f := start(t, hostedManifest+"rendezvous: {hosted: true}")
	f.Hosts().RunOn(1)
	_, err := f.Upgrade(f.now, protocol.UpgradeRequest{Image: &protocol.Image{}})
	f.fails(err, protocol.CodeInvalid, "add rendezvous to image.layers")
}
