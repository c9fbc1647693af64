//go:build cluster

package health

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

const (
	truthHeader             = "apiVersion: kiln/v1\nname: truth\n"
	truthPlane, truthWorker = "control-plane-1", "worker-1"
	adminKubectl            = "kubectl --kubeconfig /etc/kubernetes/admin.conf "
)

// TestStatusTellsTheTruth provokes each problem, sees it in every view, applies its remedy, and sees it go.
func TestStatusTellsTheTruth(t *testing.T) {
	p := harness.New(t, truthHeader+"roles: {control-plane: {count: 1}, worker: {count: 1}}\n")
	p.Up()
	w := watch(t, p)
	w.step("a new lab is well", func(w watched) {
		w.recovers()
		if findings := w.Status().Findings(); findings != nil {
			w.t.Errorf("it has %+v", findings)
		}
		node, _ := w.Lab().Node(truthPlane)
		w.prints("node show "+truthPlane, `Image +[0-9a-f]{12}\n`, `Clock +kept by its host`, `\n/var .*\d%`, `eth0 +`+node.Address.String(),
			`kubelet.service +running`, `etcd-control-plane-1 +running`)
	})
	w.step("full disks, a failed unit and programs that crash", sickMachines)
	w.step("the kubelet and containerd are stopped", stoppedPrograms)
	w.step("writes are refused", refusedWrites)
	w.step("the Nodes are deleted", deletedNodes)
	w.step("a power cut", powerCut)
	w.step("a unit fails under a new image", failedTrial)
	w.step("etcd hangs", hungEtcd)
}

// addUnit enables and starts a service on the worker, whose script is $0.
const addUnit = `printf '[Service]\n%s\nExecStart=/usr/bin/sh /etc/%s.sh\n[Install]\nWantedBy=multi-user.target\n' "$2" $1 > /etc/systemd/system/$1.service
echo "$0" > /etc/$1.sh; systemctl enable --now --no-block $1`

func sickMachines(w watched) {
	const scheduler = "/etc/kubernetes/manifests/kube-scheduler.yaml"
	w.sh(truthPlane, "cp "+scheduler+" /run/good; sed 's/- kube-scheduler$/&\\n    - --no-such-flag/' /run/good > "+scheduler)
	w.sh(truthWorker, `mkdir -p "/var/small disk" /var/few; mount -t tmpfs -o size=1m none "/var/small disk"; head -c 950k /dev/zero > "/var/small disk/big"
mount -t tmpfs -o size=1m,nr_inodes=20 none /var/few; touch $(seq -f /var/few/%g 18)`)
	w.Exec(truthWorker, "sh", "-ec", addUnit, "test -e /etc/licence || { echo no licence >&2; exit 3; }", "once", "Type=oneshot\nRemainAfterExit=yes")
	w.Exec(truthWorker, "sh", "-ec", addUnit, "test -e /etc/licence && exec sleep infinity; echo Error: no database; echo usage; exit 1", "loop", "Restart=always\nRestartSec=3")
	w.sees(
		symptom{protocol.ProblemDisk, `worker-1: the disk at /var/small disk is 9\d% full`},
		symptom{protocol.ProblemDisk, `worker-1: the disk at /var/few has used 9\d% of its inodes`},
		symptom{protocol.ProblemUnit, `worker-1: once.service has failed: no licence \(exit status 3\)`},
		symptom{protocol.ProblemCrash, `worker-1: loop.service keeps crashing: Error: no database`},
		symptom{protocol.ProblemCrash, `control-plane-1: .* kube-scheduler keeps crashing: Error: unknown flag: --no-such-flag`},
	)
	w.sh(truthPlane, "cp /run/good "+scheduler)
	w.sh(truthWorker, `rm "/var/small disk/big" /var/few/*; touch /etc/licence`)
	harness.Eventually(w.t, time.Minute, "all but the failed unit to mend", func() error {
		if faults := w.Status().Faults(); len(faults) != 1 || faults[0].Subject != "once.service" {
			return fmt.Errorf("there are %v", faults)
		}
		return nil
	})
	w.Run("lab", "reboot", truthWorker)
	w.recovers()
}

func stoppedPrograms(w watched) {
	began := time.Now()
	w.sh(truthWorker, "systemctl stop kubelet containerd")
	w.sees(symptom{protocol.ProblemUnit, "worker-1: kubelet.service is stopped"}, symptom{protocol.ProblemUnit, "worker-1: containerd.service is stopped"})
	if n := w.Status().Nodes[1]; n.Ready || n.Phase != protocol.PhaseNotReady || n.Since.Before(began) {
		w.t.Errorf("they were stopped at %s: %+v", began, n)
	}
	w.prints("node show "+truthWorker, "worker-1: not-ready for", `kubelet.service +dead`, `\n/var `)
	w.sh(truthWorker, "systemctl start containerd kubelet")
	w.recovers()
}

func refusedWrites(w watched) {
	// It spares the other Leases, without which the controllers would restart.
	const hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
	api := w.API()
	_, err := kube.Create(w.t.Context(), api, hooks, harness.Decode[map[string]any](w.t, `{"metadata": {"name": "gone"}, "webhooks": [{
		"name": "gone.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"url": "https://127.0.0.1:1"},
		"matchConditions": [{"name": "probe", "expression": "request.name.startsWith('kiln-')"}],
		"rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["leases"]}]}]}`))
	harness.Must(w.t, err)
	w.sees(symptom{protocol.ProblemCluster, "takes no writes"}, symptom{protocol.ProblemWrites, `control-plane-1: .*gone.example.com`})
	w.prints("status", "^truth: read-only, ")
	harness.Must(w.t, api.Delete(w.t.Context(), hooks+"/gone"))
	w.recovers()
}

func deletedNodes(w watched) {
	w.sh(truthPlane, adminKubectl+"run stays --image "+osimage.ProbeRef+" --command -- sleep 600; "+adminKubectl+"wait --for condition=Ready pod/stays")
	api := w.API()
	before, err := kube.List[kube.Node](w.t.Context(), api, "/api/v1/nodes")
	harness.Must(w.t, errors.Join(err, api.Delete(w.t.Context(), "/api/v1/nodes")))
	w.sees(symptom{protocol.ProblemDeleted, "worker-1: its Node was deleted"})
	w.recovers()
	w.prints("status", "control-plane-1, worker-1:\n  notice: its Node was deleted, and it has registered again")
	harness.Eventually(w.t, time.Minute, "the Nodes to be as they were, and the pod to be in its Node's range", func() error {
		after, err := kube.List[kube.Node](w.t.Context(), api, "/api/v1/nodes")
		if err != nil {
			return err
		}
		if !slices.EqualFunc(before, after, func(a, b kube.Node) bool {
			return fmt.Sprint(a.Labels, a.Spec.Taints) == fmt.Sprint(b.Labels, b.Spec.Taints)
		}) {
			return fmt.Errorf("they were %+v, and are %+v", before, after)
		}
		pod, err := kube.Get[struct{ Status struct{ PodIP netip.Addr } }](w.t.Context(), api, "/api/v1/namespaces/default/pods/stays")
		if share := after[1].Spec.PodCIDRs[0]; err == nil && !netip.MustParsePrefix(share).Contains(pod.Status.PodIP) {
			return fmt.Errorf("the pod has %s, and its Node %s", pod.Status.PodIP, share)
		}
		return err
	})
	w.sh(truthPlane, adminKubectl+"delete pod stays --now --wait=false")
	w.prints("check --timeout 1m", "ok +health")
}

func powerCut(w watched) {
	w.Run("lab", "stop", truthWorker)
	w.prints("status", "running, 1 of 2 machines ready, 1 problem", `worker-1 .* unknown`, "it does not answer")
	if r := w.Try("status", "--wait", "--timeout", "1s"); r.Code != 1 {
		w.t.Errorf("a wait ends with %+v", r)
	}
	w.sees(symptom{protocol.ProblemSilent, "worker-1: it "})
	w.prints("node show "+truthWorker, "As it last reported", `kubelet.service +running`)
	w.Run("lab", "start", truthWorker)
	w.recovers()
}

func failedTrial(w watched) {
	next := harness.New(w.t, truthHeader+"image: {files: [{path: /usr/share/edition, content: second}]}\n")
	next.Run("build")
	// It fails only after the node is Ready.
	w.Exec(truthWorker, "sh", "-ec", addUnit, "test -e /usr/share/edition || exec sleep infinity; sleep 7; echo wrong edition; exit 1", "fussy", "")
	upgrade := []string{"upgrade", next.Path("out", "truth.raw"), "--only", truthWorker, "--yes", "--no-backup", "--patience", "30s", "--timeout", "2m"}
	if r := w.Try(upgrade...); r.Code != 1 || !strings.Contains(r.Stderr, "fussy.service ran before the upgrade, and has failed: wrong edition") {
		w.t.Fatalf("the upgrade ends with %+v", r)
	}
	w.recovers()
	w.prints("node show "+truthWorker, `Idle slot +[0-9a-f]{12}, failed: .*fussy.service`)

	w.sh(truthWorker, "systemctl disable fussy")
	w.Run(upgrade...)
	w.recovers()
	w.prints("status", `notice: the machines run 2 images: .* on worker-1`)
}

func hungEtcd(w watched) {
	const signal = `kill -%s $(crictl inspect --output go-template --template '{{.info.pid}}' $(crictl ps --quiet --name '^etcd$'))`
	w.sh(truthPlane, fmt.Sprintf(signal, "STOP"))
	began := time.Now()
	w.sees(symptom{protocol.ProblemCluster, "no API server is ready"})
	if n := w.Status().Nodes[0]; n.Phase != protocol.PhaseNotReady || n.Since.Before(began) {
		w.t.Errorf("etcd was stopped at %s: %+v", began, n)
	}
	w.prints("node show "+truthPlane, "not-ready for", `kubelet.service +running`)
	w.sh(truthPlane, fmt.Sprintf(signal, "CONT"))
	w.recovers()
}
