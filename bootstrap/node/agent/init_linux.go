package agent

import (
	"context"
	"fmt"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// A candidate's API server looks like the real one, CA and all, to an outside
// balancer. So it is closed to other machines until its init is committed.
var closeAPI = fmt.Sprintf(`add table inet kiln-candidate
flush table inet kiln-candidate
add chain inet kiln-candidate in { type filter hook input priority filter; }
add rule inet kiln-candidate in iifname != "lo" tcp dport %d drop
`, protocol.APIPort)

// Adding first makes the deletion succeed when there is no table.
const openAPI = "add table inet kiln-candidate\ndelete table inet kiln-candidate\n"

func (a *agent) init(ctx context.Context, o protocol.DesiredState) error {
	a.enter(protocol.PhaseInit, "")
	secrets, err := a.authorities(ctx)
	if err != nil {
		return err
	}
	token := join.NewToken()
	files, err := kubeadm.InitFiles(o, a.image, token)
	if err != nil {
		return err
	}
	if err := a.memory.reach(stageInit, o.Fence); err != nil {
		return err
	}
	if err := host.Nft(ctx, closeAPI); err != nil {
		return err
	}
	if err := a.furnish(ctx, secrets, o); err != nil {
		return err
	}
	if err := a.finalizeKubelet(o); err != nil {
		return err
	}
	job := kubeadm.Job{Verb: "init", Files: files, Phase: func(p string) { a.enterInitPhase(ctx, p) }}
	if err := a.restoreBeforeInit(ctx, o, &job); err != nil {
		return err
	}
	if err := job.Run(ctx); err != nil {
		return err
	}

	admin, err := connect(kubeadm.AdminConf)
	if err != nil {
		return err
	}
	defer admin.Close()
	if o.Restore != nil {
		if err := a.finishRestore(ctx, admin, o, token); err != nil {
			return err
		}
		return a.memory.reach(stageInitDone, o.Fence)
	}
	if err := join.Sweep(ctx, admin, o.Machine.Name); err != nil {
		return err
	}
	if err := adjustDNS(ctx, admin, o); err != nil {
		return err
	}
	if err := a.headStart(ctx, admin, o, pki.Pair{Certificate: secrets["ca.crt"], Key: secrets["ca.key"]}); err != nil {
		return err
	}
	return a.memory.reach(stageInitDone, o.Fence)
}
