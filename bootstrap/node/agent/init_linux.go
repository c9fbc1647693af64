package agent

import (
	"context"
	"fmt"
	"os"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/coredns"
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

func (k kubeadmInstaller) init(ctx context.Context, o protocol.DesiredState) error {
	k.status.Enter(protocol.PhaseInit, "")
	secrets, err := k.authorities(ctx)
	if err != nil {
		return err
	}
	token := join.NewToken()
	files, err := kubeadm.InitFiles(o, k.image, token)
	if err != nil {
		return err
	}
	if err := k.memory.reach(stageInit, o.Fence); err != nil {
		return err
	}
	if err := host.Nft(ctx, closeAPI); err != nil {
		return err
	}
	if err := k.furnish(ctx, secrets, o); err != nil {
		return err
	}
	if err := k.finalizeKubelet(o); err != nil {
		return err
	}
	job := kubeadm.Job{Verb: "init", Files: files, Phase: func(p string) { k.enterInitPhase(ctx, p) }}
	beside, stop := context.WithCancel(ctx)
	defer stop()
	if err := k.restoreBeforeInit(beside, o, &job); err != nil {
		return err
	}
	if err := job.Run(ctx); err != nil {
		return err
	}

	admin, err := connectAdmin()
	if err != nil {
		return err
	}
	defer admin.Close()
	if o.Restore != nil {
		if err := k.finishRestore(ctx, admin, o, token); err != nil {
			return err
		}
		return k.memory.reach(stageInitDone, o.Fence)
	}
	if err := join.Sweep(ctx, admin, o.Machine.Name); err != nil {
		return err
	}
	if err := adjustDNS(ctx, admin, o); err != nil {
		return err
	}
	if err := k.headStart(ctx, admin, o, pki.Pair{Certificate: secrets["ca.crt"], Key: secrets["ca.key"]}); err != nil {
		return err
	}
	return k.memory.reach(stageInitDone, o.Fence)
}

// adjustDNS is for a new cluster.
func adjustDNS(ctx context.Context, admin *kube.Client, o protocol.DesiredState) error {
	resolvConf, err := os.ReadFile(host.ResolvConf)
	if err != nil {
		return err
	}
	return coredns.Adjust(ctx, admin, o.Cluster.DNS, resolvConf)
}
