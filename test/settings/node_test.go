//go:build cluster && linux

package settings

import (
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/kiln/kiln/test/harness"
)

func checkNodes(c cluster) {
	has(c.t, c.kubectl("get", "node", "web", "-o", "jsonpath={.metadata.labels}{.spec.taints}{.status.addresses}"),
		`"node-role.kubernetes.io/web":""`, `"tier":"web"`, `{"effect":"PreferNoSchedule","key":"busy","value":"yes"}`, `"address":"`+secondAddress+`"`)
}

func checkKubelet(c cluster) {
	for node, own := range map[string][]string{
		"cp":  {`"maxPods":61`, `"registryBurst":23`},
		"web": {`"maxPods":40`, `"registryBurst":10`, `"nodeStatusMaxImages":17`},
	} {
		has(c.t, c.kubectl("get", "--raw", "/api/v1/nodes/"+node+"/proxy/configz"), append(own,
			`"containerLogMaxSize":"7Mi"`, `"containerLogMaxFiles":3`, `"failSwapOn":false`, `"cgroupDriver":"cgroupfs"`, `"verbosity":2`,
			`"APIResponseCompression":false`, `"clusterDNS":["10.41.0.3"]`, `"clusterDomain":"k8s.example"`)...)
	}
}

func checkPrograms(c cluster) {
	const gate, lease = "--feature-gates=APIResponseCompression=false", "--leader-elect-renew-deadline=40s"
	for program, flags := range map[string][]string{
		"kube-apiserver":          {gate, "--v=2", "--authorization-config=/etc/kubernetes/pki/kiln/authorization.yaml", "--audit-log-maxage=7"},
		"kube-controller-manager": {gate, "--v=2", lease, "--cloud-provider=external", "--cluster-name=" + odd},
		"kube-scheduler":          {gate, "--v=3", lease},
		"etcd":                    {"--snapshot-count=9999"},
	} {
		id := strings.TrimSpace(c.Exec("cp", "crictl", "ps", "--quiet", "--name", "^"+program+"$"))
		pid := strings.TrimSpace(c.Exec("cp", "crictl", "inspect", "-o", "go-template", "--template", "{{.info.pid}}", id))
		command := c.Exec("cp", "cat", "/proc/"+pid+"/cmdline")
		for _, flag := range flags {
			has(c.t, command, "\x00"+flag+"\x00")
		}
	}
	system := func(object, path string) string {
		return c.kubectl("get", "-n", "kube-system", object, "-o", "jsonpath="+path)
	}
	has(c.t, system("lease/kube-scheduler", "{.spec}"), `"leaseDurationSeconds":60`)
	has(c.t, system("pod/kube-scheduler-cp", "{.metadata.annotations.note}"), odd)
	has(c.t, system("pod/etcd-cp", "{.metadata.labels}"), `"patched":"yes"`)
	for image := range strings.FieldsSeq(system("pods", "{..containers[*].image}")) {
		has(c.t, image, "mirror.site.example:5000/k8s/")
	}
	if pulled := c.noted("mirror /v2/k8s/"); len(pulled) > 0 {
		c.t.Errorf("baked images were pulled: %v", pulled)
	}
}

func checkContainerd(c cluster) {
	c.ready("server")
	c.Exec("web", "test", "-S", "/run/k8s/containerd.sock")
	id := strings.TrimSpace(c.Exec("web", "crictl", "ps", "--quiet", "--label", "io.kubernetes.pod.name=server"))
	has(c.t, c.Exec("web", "ctr", "-n", "k8s.io", "containers", "info", id)+c.Exec("web", "crictl", "inspect", id), "/usr/bin/crun")
	has(c.t, c.Exec("web", "ctr", "-a", "/run/k8s/containerd.sock", "-n", "k8s.io", "containers", "list"), "docker.io/library/pause:9")
}

// fromClient repeats a command in the pod on the control plane until it prints want.
func (c cluster) fromClient(want string, command ...string) {
	c.t.Helper()
	harness.Eventually(c.t, 20*time.Second, strings.Join(command, " "), func() error {
		if out, _ := c.try(append([]string{"exec", "client", "--"}, command...)...); !strings.Contains(out, want) {
			return fmt.Errorf("no %q in\n%s", want, out)
		}
		return nil
	})
}

func checkDNS(c cluster) {
	c.ready("client", "server")
	c.kubectl("rollout", "status", "-n", "kube-system", "deployment/coredns", "--timeout=60s")
	c.fromClient("nameserver 10.41.0.3", "cat", "/etc/resolv.conf")
	for name, address := range map[string]string{
		"kubernetes.default.svc.k8s.example":      "10.41.0.1",
		"git.static.example":                      "192.0.2.7",
		"wiki.corp.example":                       "192.0.2.80",
		"both.default.outer.example":              "203.0.113.5",
		"server.headless.default.svc.k8s.example": c.kubectl("get", "pod", "server", "-o", "jsonpath={.status.podIP}"),
	} {
		c.fromClient("Address: "+address+"\n", "nslookup", "-type=a", name)
	}
	c.fromClient("k8s.example corp.example", "cat", "/etc/resolv.conf")
	has(c.t, c.Exec("web", "getent", "hosts", "any.site.example"), gateway)
}

func checkBothFamilies(c cluster) {
	c.ready("client", "server")
	addresses := strings.Fields(c.kubectl("get", "pod/server", "service/both", "-o", "jsonpath={..podIPs[*].ip} {..clusterIPs[*]}"))
	if len(addresses) != 4 {
		c.t.Fatalf("the pod and its Service have the addresses %v", addresses)
	}
	for _, address := range addresses {
		c.fromClient("server", "wget", "-qO-", "-T3", "http://"+net.JoinHostPort(address, "8080")+"/hostname")
	}
	has(c.t, c.kubectl("logs", "-n", "kube-system", "daemonset/kube-proxy"), "Using iptables Proxier", `"APIResponseCompression":false`)
}
