package formation

import (
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
)

func TestAnOlderImageNeverPassesForEncrypted(t *testing.T) {
	const encrypted = "network: {encryption: wireguard}"
	f := newCrew(t, 1, 0, 1)
	runs := func(name string, level int) {
		r := f.named(name)
		f.say(r.Application, protocol.Report{Phase: protocol.PhaseReady, Serving: true, Parts: r.parts, Level: level})
	}
	runs("cp1", protocol.Level)
	runs("w01", 0)
	f.fails(f.Apply(f.now, parse(f.roles+"cluster: {"+encrypted+"}")), protocol.CodeInvalid, "w01 would go on in plain text")
	runs("w01", protocol.Level)
	if plan := f.change(encrypted); len(plan.Steps) > 0 || !f.desired(f.named("w01")).Cluster.Network.Encrypted() {
		t.Errorf("the plan is %+v", plan)
	}
	runs("w01", 0)
	f.shows("its image cannot encrypt")
	f.change("")
}
