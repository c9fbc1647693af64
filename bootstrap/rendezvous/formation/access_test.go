package formation

import (
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
)

func TestEtcdAdmitsAControlPlaneBeforeItJoins(t *testing.T) {
	f := start(t, "roles: {control-plane: {count: 3}, worker: {count: 1}}")
	first := f.form("a")[0]
	joiner, worker := f.enrolled("control-plane", "b"), f.enrolled("worker", "w")
	if got := f.expect(first, protocol.StepRun).EtcdClients; len(got) != 2 || !slices.Contains(got, joiner.Address) {
		t.Errorf("etcd admits %v", got)
	}
	if got := f.expect(worker, protocol.StepJoin).EtcdClients; got != nil {
		t.Errorf("a worker is told of %v", got)
	}
}

func TestAPlanNamesTheMachinesThatKeepTheirAccess(t *testing.T) {
	f := newCrew(t, 1, 0, 2)
	f.named("w02").off = true
	f.seconds(120)
	for _, name := range []string{"cp1", "w01"} {
		f.say(f.named(name).Application, protocol.Report{Phase: protocol.PhaseReady, Parts: f.named(name).parts, Guarded: name == "cp1"})
	}
	if notes := f.change("node: {labels: {a: b}}").Notes; notes != nil {
		t.Errorf("for a label the notes are %q", notes)
	}
	notes := strings.Join(f.change("node: {firewall: {default: deny}}").Notes, "\n")
	if !strings.Contains(notes, "until kiln upgrade: w01, w02.") || !strings.Contains(notes, "until they return: w02.") {
		t.Errorf("the notes are %q", notes)
	}
}
