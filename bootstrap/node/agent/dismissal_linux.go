package agent

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// noSuchUnit is systemctl's exit code for a unit that the image lacks.
const noSuchUnit = 5

var (
	// erased holds all that the cluster has put on a machine.
	erased = []string{kubeadm.Dir, "/etc/cni/net.d", "/opt", "/var"}
	// spared are the machine's user-data and its layout. The memory goes last.
	spared = []string{"/var/lib/cloud", "/var/run", "/var/lock", memoryPath}
)

// heed notes a dismissal on the disk, so that no reboot undoes it.
func (a *agent) heed(err error) {
	if code := protocol.CodeOf(err); code == protocol.CodeWipe || code == protocol.CodeHalt {
		a.dismiss(code)
	}
}

func (a *agent) dismiss(fate protocol.Code) {
	a.outcome("noting the dismissal", a.memory.remember(func(f *facts) { f.Dismissed = fate }))
}

// untilDismissed runs the node's life, and then what an operator has put in its place.
func (a *agent) untilDismissed(ctx context.Context, live func(context.Context) error) error {
	staying := func(f facts) bool { return f.Dismissed == "" }
	if staying(a.memory.get()) {
		living, stop := a.memory.while(ctx, staying, errors.New("the machine was dismissed"))
		err := live(living)
		if stop(); staying(a.memory.get()) {
			return err
		}
	}
	if err := a.until(ctx, "stopping the machine's programs", stopPrograms); err != nil {
		return err
	}
	if a.memory.get().Dismissed == protocol.CodeHalt {
		slog.Warn("halted: the cluster was restored from a backup without this machine. Its data is kept; to use it again, give it a fresh disk")
		<-ctx.Done()
		return context.Cause(ctx)
	}
	return a.wipeMachine(ctx)
}

func stopPrograms(ctx context.Context) error {
	for _, unit := range []string{kubeletUnit, "keepalived.service", "haproxy.service", "etcd.service"} {
		err := host.Systemctl(ctx, "stop", unit)
		if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != noSuchUnit) {
			return err
		}
	}
	// Containers outlive containerd. After a reboot there are none.
	if host.Systemctl(ctx, "is-active", "containerd.service") == nil {
		out, err := host.Command{Args: []string{"ctr", "--namespace", "k8s.io", "tasks", "list", "--quiet"}}.Output(ctx)
		if err != nil {
			return err
		}
		for id := range strings.FieldsSeq(string(out)) {
			// One that has ended meanwhile is an error to ctr.
			_ = host.Run(ctx, "ctr", "--namespace", "k8s.io", "tasks", "kill", "--all", "--signal", "SIGKILL", id)
		}
	}
	return containerd.Stop(ctx)
}

// wipeMachine ends with the power off, since the user-data would have it enrol again.
func (a *agent) wipeMachine(ctx context.Context) error {
	a.enter(protocol.PhaseWiping, "an operator has removed this machine")
	if err := a.until(ctx, "erasing the machine", func(context.Context) error {
		return errors.Join(host.Erase(erased, spared), host.SyncFilesystem("/var/lib"))
	}); err != nil {
		return err
	}
	// The rendezvous goes on without this word too, once the machine is silent.
	telling, stop := context.WithTimeout(ctx, 20*time.Second)
	defer stop()
	_ = a.until(telling, "telling the rendezvous", a.sayWiped)

	// Nothing may write the memory again.
	a.memory.writing.Lock()
	defer a.memory.writing.Unlock()
	if err := errors.Join(os.Remove(memoryPath), host.SyncFilesystem("/var/lib")); err != nil {
		return err
	}
	slog.Info("wiped; powering off")
	return a.until(ctx, "powering off", func(ctx context.Context) error { return host.Run(ctx, "systemctl", "poweroff", "--force", "--force") })
}

func (a *agent) sayWiped(ctx context.Context) error {
	ticket, err := readTicket(protocol.TicketPath)
	if err != nil {
		return err
	}
	c, err := a.dialAsNode(ticket)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.Wiped(ctx); protocol.CodeOf(err) == protocol.CodeRetry {
		return err
	}
	return nil
}

// dialAsNode returns a client under the node's present certificate.
func (a *agent) dialAsNode(t protocol.Ticket) (*client.Client, error) {
	certificate, err := a.memory.get().Identity.TLS()
	if err != nil {
		return nil, err
	}
	return dial(t, certificate)
}

// keepMembership is for a member whose cluster has changed behind its back: it
// was restored, or has forgotten this node. Either may have lost the Node, which
// a kubelet registers only as it starts.
func (a *agent) keepMembership(ctx context.Context) {
	restored := a.orders.get().Restored
	a.keep(ctx, "rejoining the cluster", resync, func(ctx context.Context) error {
		o := a.orders.get()
		if o.Machine.Plays(manifests.ControlPlane) && a.memory.get().Fence < o.Restored {
			a.dismiss(protocol.CodeHalt)
			return nil
		}
		if o.Restored != restored {
			if err := host.Systemctl(ctx, "try-restart", kubeletUnit); err != nil {
				return err
			}
			restored = o.Restored
		}
		if o.Step != protocol.StepJoin {
			return nil
		}
		// Right after its own commit, the orders that it has still say so.
		c, o, err := a.freshOrders(ctx)
		if err != nil || o.Step != protocol.StepJoin || o.Restored != restored {
			return err
		}
		if err := host.Systemctl(ctx, "try-restart", kubeletUnit); err != nil {
			return err
		}
		return c.Commit(ctx, protocol.Commit{Fence: o.Fence})
	}, &a.orders)
}
