package agent

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/vitals"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// duties needs no unit of a machine that has yet to start them all.
func duties(o protocol.DesiredState, phase protocol.Phase) vitals.Duties {
	d := vitals.Duties{TimeServers: o.Machine.Network.TimeServers}
	if phase != protocol.PhaseReady && phase != protocol.PhaseNotReady {
		return d
	}
	if o.Machine.InKubernetes() {
		d.Units = append(d.Units, kubeletUnit, "containerd.service")
	}
	if inOwnEtcd(o) {
		d.Units = append(d.Units, "etcd.service")
	}
	if o.Machine.Plays(manifests.LB) {
		d.Units = append(d.Units, "haproxy.service")
	}
	return d
}

// tryOpen writes nothing. The mount's flags would not do, since ext4 and XFS keep rw when they shut down.
func (m *memory) tryOpen() error {
	f, err := os.OpenFile(m.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return f.Close()
}

const writeInterval = 5 * time.Second

// writeProber says whether the cluster takes writes, while this control plane's API server is ready.
type writeProber struct {
	status  *control.Status
	serving control.Input[bool]

	write func(context.Context) error
}

func (w writeProber) Run(ctx context.Context) {
	const key = "writes"
	failures := 0
	control.Repeat(ctx, func() (time.Duration, error) {
		var err error
		if w.serving.Get() {
			writing, cancel := context.WithTimeout(ctx, 2*writeInterval)
			err = w.write(writing)
			cancel()
		}
		// One write may be lost to a new etcd leader, or to an API server that restarts.
		switch failures++; {
		case err == nil:
			failures = 0
			w.status.Clear(key)
		case failures == 1:
			return time.Second, nil
		case ctx.Err() == nil:
			w.status.Raise(key, protocol.Problem{
				Kind: protocol.ProblemWrites, Message: "its trial write to the cluster fails: " + err.Error(),
				Remedy: "kiln etcd status shows whether etcd is the cause; if it is not, mend what the error names",
			})
		}
		return writeInterval, nil
	}, w.serving)
}

// registerAgain asks first, so that a machine that was revoked or removed stays out.
func (l *link) registerAgain(ctx context.Context) error {
	_, o, err := l.fresh(ctx)
	if err != nil {
		return err
	}
	if o.Step != protocol.StepRun {
		return errors.New("the rendezvous does not count it as a member")
	}
	return host.Systemctl(ctx, "try-restart", kubeletUnit)
}

func markControlPlane(ctx context.Context, m manifests.Machine) error {
	admin, err := connectAdmin()
	if err != nil {
		return err
	}
	defer admin.Close()
	return join.Mark(ctx, admin, m.Name, m.Taints)
}
