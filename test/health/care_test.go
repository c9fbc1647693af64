//go:build cluster && linux

package health

import (
	"bufio"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

const onlyPlane, onlyWorker = "control-plane-1", "worker-1"

func TestLookAndAct(t *testing.T) {
	c := tended{harness.New(t, secretive), t}
	given := c.giveSecrets()
	c.Up("--lease", "30s")
	c.step("logs", readsLogs)
	c.step("a root shell", rootShell)
	c.step("a drained reboot", rebootsDrained)
	c.step("support", func(c tended) { archiveHasNoSecret(c, given) })
	c.step("a worker without containerd", withoutContainerd)
	c.step("a worker that is gone", namesWhoIsGone)
	c.step("the only control plane, without its API", withoutAPI)
}

// rootShell runs the manual's own line. The lab has no way out, so it is an air gap.
func rootShell(c tended) {
	page, err := os.ReadFile(harness.Source(c.t, "docs", "tasks", "look-at-a-machine.md"))
	harness.Must(c.t, err)
	keyboard, terminal := harness.Terminal(c.t)
	shell := c.kubectlCommand(strings.TrimPrefix(regexp.MustCompile(`(?m)^kubectl debug .*`).FindString(string(page)), "kubectl"))
	shell.Stdin, shell.Stdout, shell.Stderr = terminal, terminal, terminal
	harness.Must(c.t, shell.Start())
	defer func() { _, _ = shell.Process.Kill(), shell.Wait() }()
	go func() { _, _ = io.Copy(io.Discard, keyboard) }()
	c.within(20*time.Second, "a root shell has written to the machine", func() bool {
		_, err := keyboard.WriteString("echo uid $(id -u) on $(uname -n), kubelet $(systemctl is-active kubelet) >/var/from-shell\n")
		harness.Must(c.t, err)
		time.Sleep(500 * time.Millisecond)
		text, _ := os.ReadFile(c.stateFile(onlyWorker, "var/from-shell"))
		return string(text) == "uid 0 on worker-1, kubelet active\n"
	})
}

func readsLogs(c tended) {
	all := c.says(0, "", "node logs "+onlyPlane)
	for _, program := range []string{"kiln-boot[", "kubelet[", "containerd[", " etcd: ", " kube-apiserver: ", " kube-scheduler: "} {
		if !strings.Contains(all, program) {
			c.t.Errorf("the default view lacks %q", program)
		}
	}
	if log := c.says(0, "kubelet[", "node logs worker-1 --unit kubelet --lines 3"); strings.Count(log, "Z kubelet[") != 3 {
		c.t.Error("those are not three lines of the kubelet")
	}
	c.says(1, "no earlier boot", "node logs worker-1 --previous")
	c.says(0, "no such lines", "node logs worker-1 --unit nonesuch")
	c.says(2, "not the name of a unit", "node logs worker-1 --unit ../x")
	c.says(2, "no node named", "node logs nobody")

	// Three pages' worth, of which no line may be lost or come twice.
	c.Exec(onlyWorker, "sh", "-c", `seq -f '%0300.0f' 4000 | systemd-cat -t counter; sleep 2; journalctl --sync`)
	lines := regexp.MustCompile(`(?m)counter\S*: 0*(\d+)$`).FindAllStringSubmatch(c.Run("node", "logs", onlyWorker, "--all", "--since", "1m"), -1)
	if len(lines) != 4000 || lines[0][1] != "1" || lines[3999][1] != "4000" {
		c.t.Errorf("got %d of 4000 lines", len(lines))
	}
}

const guarded = `{"apiVersion": "v1", "kind": "List", "items": [
	{"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "guarded"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}},
	{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "guarded", "labels": {"app": "guarded"}}, "spec": {"nodeName": "worker-1", "terminationGracePeriodSeconds": 1,
		"containers": [{"name": "main", "image": "` + osimage.ProbeRef + `", "command": ["sleep", "9999"]}]}}]}`

func (c tended) cordoned(node string) bool {
	return c.mustKubectl("", "get node "+node+" -o jsonpath={.spec.unschedulable}") == "true"
}

func rebootsDrained(c tended) {
	c.mustKubectl(guarded, "apply -f -")
	c.mustKubectl("", "wait pod/guarded --for condition=Ready --timeout 30s")
	boot := c.node(onlyWorker).BootID
	c.says(1, "guarded may not be evicted", "node reboot worker-1 --yes --timeout 4s")
	c.says(1, "worker-1 is being rebooted", "node reboot control-plane-1 --yes")
	if !c.cordoned(onlyWorker) || c.node(onlyWorker).BootID != boot {
		c.t.Fatal("the budget should hold a node that is cordoned")
	}

	follow := c.Command("node", "logs", onlyWorker, "--unit", "kiln-boot", "--lines", "1", "--follow")
	out, err := follow.StdoutPipe()
	harness.Must(c.t, err)
	harness.Must(c.t, follow.Start())
	followed := bufio.NewScanner(out)
	followed.Scan()

	// No command watches the rest.
	c.Run("lab", "stop", "rendezvous")
	c.mustKubectl("", "delete pdb guarded")
	c.Run("lab", "start", "rendezvous")
	c.within(90*time.Second, "the reboot has gone on to its end", func() bool {
		if c.Try("status").Code != 0 {
			return false
		}
		n := c.node(onlyWorker)
		return n.BootID != boot && n.Reboot == "" && n.Ready
	})
	if _, err := c.kubectl("", "get pod guarded"); err == nil || c.cordoned(onlyWorker) {
		c.t.Error("the pod should be evicted, and the node uncordoned")
	}
	c.says(0, "rebooting, as an operator has asked", "node logs worker-1 --previous --unit kiln-boot --lines 20")

	defer time.AfterFunc(20*time.Second, func() { _ = follow.Process.Kill() }).Stop()
	for _, want := range []string{"rebooting, as an operator has asked", "read the ticket"} {
		for !strings.Contains(followed.Text(), want) {
			if !followed.Scan() {
				c.t.Fatalf("--follow never printed %q", want)
			}
		}
	}
	harness.Must(c.t, follow.Process.Signal(os.Interrupt))
	harness.Must(c.t, follow.Wait())
}

func withoutContainerd(c tended) {
	c.mustKubectl("", "run stuck --image "+osimage.ProbeRef+` --overrides {"spec":{"nodeName":"worker-1"}} --command -- sleep 9999`)
	c.mustKubectl("", "wait pod/stuck --for condition=Ready --timeout 30s")
	c.mustKubectl("", "cordon worker-1")
	c.Exec(onlyWorker, "systemctl", "mask", "--runtime", "--now", "containerd")
	// As many complaints as the kubelet makes in some minutes.
	c.Exec(onlyWorker, "python3", "-c", `import socket, time
for _ in range(1000): socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"MESSAGE=complaint\nOBJECT_SYSTEMD_UNIT=kubelet.service\n", "/run/systemd/journal/socket")
time.sleep(1)`)
	if log := c.says(0, "complaint", "node logs worker-1"); !strings.Contains(log, "containerd.service") || !strings.Contains(log, "Z containerd[") {
		c.t.Error("containerd's last lines are not there")
	}
	// One that fails must not hold up the next steps.
	defer c.Try("node", "reboot", onlyWorker, "--cancel", "--timeout", "10s")
	c.says(0, "has rebooted, and is ready", "node reboot worker-1 --yes --timeout 50s")
	if !c.cordoned(onlyWorker) {
		c.t.Error("the operator's cordon is gone")
	}
}

func withoutAPI(c tended) {
	c.Exec(onlyPlane, "sh", "-c", `systemctl mask --runtime --now kubelet && crictl stop --timeout 0 $(crictl ps -q --name kube-apiserver)`)
	c.within(20*time.Second, "the API is down", func() bool { return !c.node(onlyPlane).Serving })
	c.says(0, onlyPlane+": from ", "etcd defrag --yes --timeout 30s")
	// A unit that is masked first has lost its KillMode, and takes etcd's shim along.
	c.Exec(onlyPlane, "sh", "-c", "systemctl stop containerd && systemctl mask --runtime containerd")
	c.says(0, " kube-apiserver: ", "node logs control-plane-1 --unit kube-apiserver --lines 2")
	c.says(0, "leader", "etcd status")
	c.says(0, "Wrote", "support -o down.tar.gz")
	if files := c.unpack("down.tar.gz"); files["nodes/control-plane-1/kube-apiserver.log"] == "" || !strings.Contains(files["nodes/control-plane-1/state.txt"], "kiln-boot.service") {
		c.t.Error("the archive lacks the control plane's files")
	}
	c.says(0, "The cluster cannot do without it", "node reboot control-plane-1 --dry-run")
	c.says(0, "has rebooted, and is ready", "node reboot control-plane-1 --yes --timeout 80s")
	c.says(0, " kube-apiserver: ", "node logs control-plane-1 --unit kube-apiserver --previous --lines 2")
	c.mustKubectl("", "create configmap back")
}
