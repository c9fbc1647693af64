package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/firstboot"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// etcdctlBase is the client certificate with which a joiner tidies the member list.
const etcdctlBase = "/run/kiln/etcdctl"

// pastEtcd are the phases that a join skips when its etcd member already has a vote.
var pastEtcd = []string{"preflight", "check-etcd", "kubelet-start", "etcd-join"}

func (k kubeadmInstaller) join(ctx context.Context, o protocol.DesiredState) (err error) {
	var secrets map[string]string
	var resume bool
	if o.Machine.Plays(manifests.ControlPlane) {
		k.status.Enter(protocol.PhaseJoining, "")
		if secrets, err = k.authorities(ctx); err != nil {
			return err
		}
		if len(o.Etcd) == 0 {
			if resume, err = tidyEtcd(ctx, o, secrets); err != nil {
				return err
			}
		}
	}
	if !resume && k.memory.Get().Stage != stageNew {
		if err := k.wipe(ctx); err != nil {
			return err
		}
	}

	token, err := k.awaitToken(ctx)
	if err != nil {
		return err
	}
	files, err := kubeadm.JoinFiles(o, k.memory.Get().ClusterCA, token)
	if err != nil {
		return err
	}
	if err := k.memory.reach(stageJoin, o.Fence); err != nil {
		return err
	}
	job := kubeadm.Job{Verb: "join", Files: files, Phase: func(p string) { k.status.Enter(protocol.PhaseJoining, p) }}
	if resume {
		job.Skip, err = pastEtcd, k.resume(ctx)
	} else if secrets != nil {
		if err = k.furnish(ctx, secrets, o); err == nil {
			err = signForKubelet(k.memory.Get())
		}
	}
	if err != nil {
		return err
	}
	if err := job.Run(ctx); err != nil {
		return err
	}
	return k.memory.reach(stageJoinDone, o.Fence)
}

// awaitToken asks for a new token, which also ends the one of the try before.
func (k kubeadmInstaller) awaitToken(ctx context.Context) (string, error) {
	if err := k.memory.remember(func(f *facts) { f.Attempt++ }); err != nil {
		return "", err
	}
	attempt := k.memory.Get().Attempt
	k.status.Enter(protocol.PhaseJoining, "waiting for a token")
	k.status.Report.Update(func(r *protocol.Report) { r.Attempt = attempt })
	o, err := k.desired.Await(ctx, func(o protocol.DesiredState) bool { return o.Token != nil && o.Token.Attempt == attempt })
	if err != nil {
		return "", err
	}
	return o.Token.Value, nil
}

// tidyEtcd removes the members that abandoned joins have left, since etcd takes
// one learner at a time. It reports whether this machine's own member stays.
func tidyEtcd(ctx context.Context, o protocol.DesiredState, secrets map[string]string) (keep bool, err error) {
	if err := writeEtcdClient(secrets, etcdctlBase, "kiln-boot"); err != nil {
		return false, err
	}
	if err := writeFiles(map[string]string{etcdctlBase + "-ca.crt": secrets["etcd/ca.crt"]}); err != nil {
		return false, err
	}
	etcdctl := func(args ...string) ([]byte, error) {
		return host.Command{Args: append([]string{
			"etcdctl", "--endpoints", strings.Join(kubeadm.EtcdURLs(o.ControlPlanes), ","), "--dial-timeout", "10s", "--command-timeout", "20s",
			"--cacert", etcdctlBase + "-ca.crt", "--cert", etcdctlBase + ".crt", "--key", etcdctlBase + ".key",
		}, args...)}.Output(ctx)
	}
	// The list is linearizable, so without a quorum nothing is decided and nothing wiped.
	out, err := etcdctl("member", "list", "--write-out", "json")
	if err != nil {
		return false, err
	}
	var list struct {
		Members []etcdMember `json:"members"`
	}
	if err := json.Unmarshal(out, &list); err != nil {
		return false, fmt.Errorf("reading etcd's members: %w", err)
	}
	remove, keep := planEtcd(list.Members, o, hasEtcdData(), answers)
	for _, id := range remove {
		slog.Info("removing etcd member " + strconv.FormatUint(id, 16) + ", left by an unfinished join")
		if _, err := etcdctl("member", "remove", strconv.FormatUint(id, 16)); err != nil {
			return false, err
		}
	}
	return keep, nil
}

func hasEtcdData() bool {
	return host.Exists(kubeadm.EtcdManifest) && host.Exists(kubeadm.EtcdDataDir+"/member")
}

func answers(peerURL string) bool {
	conn, err := net.DialTimeout("tcp", strings.TrimPrefix(peerURL, "https://"), 3*time.Second)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// resume starts the etcd member of an unfinished join before asking anyone:
// if it has its vote, the cluster may have no quorum without it.
func (k kubeadmInstaller) resume(ctx context.Context) error {
	f := k.memory.Get()
	if f.Stage == stageMember {
		return nil
	}
	// The user-data may mount etcd's disk.
	if err := firstboot.Await(ctx); err != nil {
		return err
	}
	if f.Stage != stageJoin && f.Stage != stageJoinDone || !hasEtcdData() {
		return nil
	}
	verb := "start"
	if !host.Exists(kubeletCertificate) {
		// Its token may be gone, and no other is minted without a quorum.
		if err := signForKubelet(f); err != nil {
			return err
		}
		verb = "restart"
	}
	if _, err := writeKubeletEnv(k.address.Get(), f); err != nil {
		return err
	}
	return host.Systemctl(ctx, verb, kubeletUnit)
}
