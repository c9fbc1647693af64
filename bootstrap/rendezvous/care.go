package rendezvous

import (
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

func (c operatorCall) reboot(r protocol.RebootRequest) (protocol.RebootPlan, error) {
	plan, err := submit(c.call, (*formation.State).Reboot, r)
	if err == nil && !r.DryRun {
		c.record("reboot", plan.Name, "force: %t, now: %t, cancel: %t", r.Force, r.Now, r.Cancel)
	}
	return plan, err
}

func (c operatorCall) defrag(r protocol.DefragRequest) (protocol.DefragPlan, error) {
	plan, err := submit(c.call, (*formation.State).Defrag, r)
	if err == nil && !r.DryRun {
		c.record("defrag", "", "")
	}
	return plan, err
}

func tidyEtcd(r *protocol.Report) {
	m := &r.Etcd
	m.ID, m.Version, m.Error, m.Alarms = line(m.ID, maxPhase), line(m.Version, maxPhase), line(m.Error, maxWord), m.Alarms[:min(len(m.Alarms), 4)]
	for i, alarm := range m.Alarms {
		m.Alarms[i] = line(alarm, maxPhase)
	}
	if r.Defrag.Failure != "" {
		r.Defrag.Failure = line("it failed: "+r.Defrag.Failure, maxError)
	}
}
