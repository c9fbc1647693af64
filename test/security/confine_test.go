//go:build cluster

package security

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

// confined is a cluster with a web server on each of its two nodes, behind one Service.
type confined struct {
	*harness.Project
	t   *testing.T
	api *kube.Client
}

const (
	confinedPods = "/api/v1/namespaces/default/pods"
	staying      = "control-plane-1"
	going        = "worker-1"
	webService   = "10.233.0.80"
)

func TestPodsAreConfined(t *testing.T) {
	p := harness.New(t, `apiVersion: kiln/v1
name: security
roles:
  control-plane: {count: 1}
  worker: {count: 1, kubelet: {config: {cpuManagerPolicy: static}}}
`)
	p.Up()
	c := confined{p, t, p.API()}
	c.add("/api/v1/namespaces/default/services", `{"metadata": {"name": "web"}, "spec": {"clusterIP": %q, "selector": {"app": "web"}, "ports": [{"port": 8080}]}}`, webService)
	for _, node := range []string{staying, going} {
		c.addPod(node, "web", node, "1Mi", "trap exit TERM; hostname > /dev/shm/index.html; httpd -f -p 8080 -h /dev/shm & wait")
	}
	c.awaitServers(staying, going)
	for _, stage := range []struct {
		name string
		run  func(confined)
	}{
		{"runc has seccomp and user namespaces", confined.runtime},
		{"pods cannot have what is reserved", confined.reserved},
		{"a shutdown loses no request", confined.shutdown},
		{"the user's reservation wins", confined.ownReservation},
		{"encryption never falls back to plain text", confined.encryption},
	} {
		t.Run(stage.name, func(t *testing.T) { stage.run(confined{p.For(t), t, c.api}) })
	}
}

func (c confined) await(what string, try func() error) {
	c.t.Helper()
	harness.Eventually(c.t, time.Minute, what, func() error {
		err := try()
		if err != nil {
			time.Sleep(300 * time.Millisecond)
		}
		return err
	})
}

func (c confined) add(path, format string, args ...any) {
	c.t.Helper()
	c.await("an object in "+path, func() error {
		_, err := kube.Create(c.t.Context(), c.api, path, json.RawMessage(fmt.Sprintf(format, args...)))
		return err
	})
}

func (c confined) addPod(name, app, node, memory, script string) {
	c.t.Helper()
	c.add(confinedPods, `{"metadata": {"name": %q, "labels": {"app": %q}}, "spec": {"nodeSelector": {"kubernetes.io/hostname": %q},
		"tolerations": [{"operator": "Exists"}], "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
		"containers": [{"name": "main", "image": %q, "resources": {"requests": {"memory": %q}}, "command": ["sh", "-c", %q]}]}}`,
		name, app, node, osimage.ProbeRef, memory, script)
}

// awaitMatch returns the pattern's last group.
func (c confined) awaitMatch(path, pattern string) (found string) {
	c.t.Helper()
	c.await(path+" to match "+pattern, func() error {
		body, err := c.api.Raw(c.t.Context(), path)
		if m := regexp.MustCompile(pattern).FindSubmatch(body); m != nil {
			found = string(m[len(m)-1])
			return nil
		}
		return fmt.Errorf("it is %.4000s (%w)", body, err)
	})
	return found
}

// ask returns the servers' answers to a number of requests, with "lost" for each that had none.
func (c confined) ask(times int, pause string) string {
	const get = `exec 3<>/dev/tcp/` + webService + `/8080 && printf "GET / HTTP/1.0\r\n\r\n" >&3 && tail -n 1 <&3`
	return c.Exec(staying, "bash", "-c", fmt.Sprintf(`for i in $(seq %d); do timeout 2 bash -c '%s' 2>/dev/null | grep . || echo lost; sleep %s; done`, times, get, pause))
}

func (c confined) awaitServers(names ...string) {
	c.t.Helper()
	c.await(fmt.Sprint("answers from ", names), func() error {
		got := c.ask(8, "0")
		for _, name := range names {
			if !strings.Contains(got, name) {
				return fmt.Errorf("got %q", got)
			}
		}
		return nil
	})
}

func (c confined) runtime() {
	c.awaitMatch("/api/v1/nodes/"+going, `"userNamespaces":true`)
	c.addPod("filtered", "", going, "1Mi", "grep Seccomp: /proc/self/status; busybox unshare -U true; trap exit TERM; sleep 9999 & wait")
	c.awaitMatch(confinedPods+"/filtered/log", `(?s)Seccomp:\s2.*not permitted|not permitted.*Seccomp:\s2`)
}

func (c confined) kibibytes(field string) int {
	return must.Get(strconv.Atoi(c.awaitMatch("/api/v1/nodes/"+going, `"`+field+`":\{[^}]*"memory":"(\d+)Ki"`)))
}

func (c confined) reserved() {
	mebibytes := must.Get(strconv.Atoi(c.awaitMatch("/api/v1/nodes/"+going+"/proxy/configz", `"systemReserved":\{"cpu":"\d+m","memory":"(\d+)Mi"\}`)))
	capacity, allocatable := c.kibibytes("capacity"), c.kibibytes("allocatable")
	c.t.Logf("%d MiB of %d are reserved", mebibytes, capacity>>10)
	limit := c.Exec(going, "sh", "-c", "cat /sys/fs/cgroup/memory/kubepods/memory.limit_in_bytes /sys/fs/cgroup/kubepods*/memory.max 2>/dev/null | head -n 1")
	if want := capacity - mebibytes<<10; mebibytes < 256 || allocatable > want || strings.TrimSpace(limit) != strconv.Itoa(want<<10) {
		c.t.Errorf("%d KiB are allocatable and the kernel holds pods to %q bytes, want %d KiB", allocatable, limit, want)
	}
	const script = "echo started; trap exit TERM; sleep 9999 & wait"
	c.addPod("greedy", "", going, fmt.Sprint(capacity-200<<10, "Ki"), script)
	c.awaitMatch(confinedPods+"/greedy", "Insufficient memory")
	harness.Must(c.t, c.api.Delete(c.t.Context(), confinedPods+"/greedy"))
	c.addPod("large", "", going, fmt.Sprint(allocatable-200<<10, "Ki"), script)
	c.awaitMatch(confinedPods+"/large/log", "started")
	harness.Must(c.t, c.api.Delete(c.t.Context(), confinedPods+"/large"))
}

func (c confined) shutdown() {
	boot := c.awaitMatch("/api/v1/nodes/"+going, `"bootID":"([^"]+)"`)
	c.Exec(going, "systemd-run", "--on-active=2", "--timer-property=AccuracySec=100ms", "systemctl", "reboot")
	answers := make(chan string, 1)
	go func() {
		defer close(answers)
		answers <- c.ask(120, "0.1")
	}()
	c.awaitMatch("/api/v1/nodes/"+going, "node is shutting down")
	c.awaitMatch("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?labelSelector=kubernetes.io/service-name%3Dweb", `"ready":false`)
	if got := <-answers; strings.Contains(got, "lost") || !strings.Contains(got, going) {
		c.t.Errorf("the answers were %s", strings.Fields(got))
	}
	c.await("a new boot", func() error {
		n, err := kube.Get[kube.Node](c.t.Context(), c.api, "/api/v1/nodes/"+going)
		if err == nil && (n.Status.NodeInfo.BootID == boot || !n.Ready()) {
			err = fmt.Errorf("it is %+v", n.Status.Conditions.Get("Ready"))
		}
		return err
	})
	// No controller would replace this pod.
	c.awaitServers(going)
}

func (c confined) ownReservation() {
	c.Run("apply", "--yes", "--set", "cluster.node.kubelet.config.kubeReserved.memory=300Mi")
	c.awaitMatch("/api/v1/nodes/"+going+"/proxy/configz", `"systemReserved":\{"cpu":"\d+m"\},"kubeReserved":\{"memory":"300Mi"\}`)
}

// encryption is for a host without WireGuard, as the VMs show the other case.
func (c confined) encryption() {
	if c.TryExec(going, "sh", "-c", "ip link add probe type wireguard && ip link delete probe").Err == nil {
		c.t.Skip("this kernel has WireGuard")
	}
	apply := func(encryption, want string) {
		c.t.Log(c.Run("apply", "--yes", "--set", "cluster.node.kubelet.config.kubeReserved.memory=300Mi", "--set", "cluster.network.encryption="+encryption))
		c.await("the status to follow", func() error {
			for _, n := range harness.Decode[protocol.Status](c.t, c.Try("status", "--json").Stdout).Nodes {
				if n.Ready != (want == "") || !strings.Contains(n.Error, want) {
					return fmt.Errorf("%s is %s: %s", n.Name, n.Phase, n.Error)
				}
			}
			return nil
		})
	}
	apply("wireguard", "this kernel has no WireGuard")
	c.t.Log(c.Try("status").Stdout)
	c.await("only the node's own pod to answer", func() error {
		got := c.ask(4, "0")
		if strings.Contains(got, going) {
			c.t.Fatalf("the other node's pod answered: %q", got)
		}
		if !strings.Contains(got, staying) || !strings.Contains(got, "lost") {
			return fmt.Errorf("got %q", got)
		}
		return nil
	})
	near := c.awaitMatch(confinedPods+"/"+staying, `"podIP":"([^"]+)"`)
	c.addPod("neighbour", "", staying, "1Mi", "wget -q -O - http://"+near+":8080/; trap exit TERM; sleep 9999 & wait")
	c.awaitMatch(confinedPods+"/neighbour/log", staying)
	apply("none", "")
	c.awaitServers(staying, going)
}
