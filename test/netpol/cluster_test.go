//go:build cluster

// Package netpol has real nodes enforce NetworkPolicy.
package netpol

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

const (
	header   = "apiVersion: kiln/v1\nname: netpol\n"
	plane    = "control-plane-1"
	worker   = "worker-1"
	patience = 2 * time.Minute
)

func TestMain(m *testing.M) { harness.Main(m) }

type cluster struct {
	*harness.Project
	t   *testing.T
	api *kube.Client
}

func (c cluster) kubectl(args ...string) string {
	c.t.Helper()
	l := c.Lab()
	out, err := exec.CommandContext(c.t.Context(), l.KubectlPath(), append([]string{"--kubeconfig", l.KubeconfigPath(), "--cache-dir", c.Path("kube-cache")}, args...)...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("kubectl %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

func (c cluster) create(path, format string, args ...any) {
	c.t.Helper()
	// A namespace takes no pod until it has its service account.
	harness.Eventually(c.t, patience, "an object in "+path, func() error {
		_, err := kube.Create(c.t.Context(), c.api, path, json.RawMessage(fmt.Sprintf(format, args...)))
		return err
	})
}

// pod answers on 8080, 8081 and 8082, which the kubelet probes, and also runs a script.
type pod struct{ namespace, name, app, node string }

var (
	server   = pod{"shop", "server", "server", worker}
	near     = pod{"shop", "near", "client", worker}
	far      = pod{"shop", "far", "client", plane}
	stranger = pod{"default", "stranger", "client", plane}
	sealed   = pod{"shop", "sealed", "sealed", worker}
)

func (p pod) path() string { return "/api/v1/namespaces/" + p.namespace + "/pods/" + p.name }

func (c cluster) start(p pod, script string) {
	c.create(strings.TrimSuffix(p.path(), "/"+p.name), `{"metadata": {"name": %q, "labels": {"app": %q}}, "spec": {"nodeName": %q, "terminationGracePeriodSeconds": 0,
		"containers": [{"name": "main", "image": %q, "command": ["sh", "-c", %q], "ports": [{"name": "web", "containerPort": 8080}],
		"readinessProbe": {"httpGet": {"path": "/hostname", "port": 8082}, "periodSeconds": 2, "timeoutSeconds": 5}}]}}`, p.name, p.app, p.node, osimage.ProbeRef,
		"("+script+") & httpd -p 8080 -h /etc; httpd -p 8081 -h /etc; httpd -p 8082 -h /etc; sleep 9999")
}

// addresses are IPv4 and IPv6, once the pod is ready.
func (c cluster) addresses(p pod) (all []string) {
	harness.Eventually(c.t, patience, p.name+" to be ready", func() error {
		got, err := kube.Get[struct {
			Status struct {
				Conditions kube.Conditions
				PodIPs     []struct{ IP string }
			}
		}](c.t.Context(), c.api, p.path())
		if err != nil || !got.Status.Conditions.True("Ready") || len(got.Status.PodIPs) != 2 {
			return errors.Join(err, fmt.Errorf("%+v", got))
		}
		all = []string{got.Status.PodIPs[0].IP, got.Status.PodIPs[1].IP}
		return nil
	})
	return all
}

// in runs a script in a pod, without the API, which a node reaches only through its kiln-boot.
func (c cluster) in(p pod, script string) harness.Result {
	return c.TryExec(p.node, "sh", "-c", `crictl exec $(crictl ps -q --label io.kubernetes.pod.name="$1") sh -c "$2"`, "sh", p.name, script)
}

type fetch struct {
	from    pod
	host    string
	port    string
	allowed bool
}

// expect waits until all fetches fare as they should at the same time.
func (c cluster) expect(all []fetch) {
	c.t.Helper()
	scripts, want := map[pod]string{}, map[pod][]string{}
	for _, f := range all {
		target := net.JoinHostPort(f.host, f.port)
		scripts[f.from] += fmt.Sprintf("(timeout 3 wget -q -O /dev/null 'http://%s/hostname' && echo '%[1]s true' || echo '%[1]s false') &\n", target)
		want[f.from] = append(want[f.from], fmt.Sprintln(target, f.allowed))
	}
	harness.Eventually(c.t, patience, "the fetches", func() error {
		var wg sync.WaitGroup
		errs := make(chan error, len(all))
		for from, script := range scripts {
			wg.Go(func() {
				r := c.in(from, script+"wait")
				for _, line := range want[from] {
					if !strings.Contains(r.Stdout, line) {
						errs <- errors.Join(fmt.Errorf("from %s, want %q in %q", from.name, line, r.Stdout), r.Err)
					}
				}
			})
		}
		wg.Wait()
		close(errs)
		return <-errs
	})
}

// matrix is what testdata/policies.yaml allows, if it is enforced.
func (c cluster) matrix(enforced bool) (all []fetch) {
	service := strings.Fields(c.kubectl("get", "service", "server", "--namespace", "shop", "--output", "jsonpath={.spec.clusterIPs[*]}"))
	for _, host := range append(c.addresses(server), service...) {
		all = append(all,
			fetch{near, host, "8080", true}, fetch{far, host, "8080", true}, fetch{server, host, "8081", true},
			fetch{near, host, "8081", !enforced}, fetch{far, host, "8081", !enforced}, fetch{stranger, host, "8080", !enforced})
	}
	for _, host := range c.addresses(stranger) {
		all = append(all, fetch{near, host, "8080", !enforced}, fetch{far, host, "8080", !enforced})
	}
	return append(all, fetch{near, "server.shop.svc.cluster.local.", "8080", true})
}

func (c cluster) wantNoRules() {
	for _, node := range []string{plane, worker} {
		harness.Eventually(c.t, patience, node+" to have no rules", func() error {
			if tables := c.Exec(node, "nft", "list", "tables"); strings.Contains(tables, "kiln-policy") {
				return errors.New(tables)
			}
			return nil
		})
	}
}

func TestPoliciesHold(t *testing.T) {
	// The kernel of a container lab seldom has IPVS.
	for _, mode := range []string{"nftables", "iptables"} {
		t.Run(mode, func(t *testing.T) { policiesHold(t, mode) })
	}
}

func policiesHold(t *testing.T, mode string) {
	p := harness.New(t, header+`roles: {control-plane: {count: 1}, worker: {count: 1}}
cluster: {kubeProxy: {mode: `+mode+`}, network: {ipv6: {pods: "fd00:10:233::/56", services: "fd00:10:96::/112"}}}`)
	p.Up()
	api := p.API()
	stage := func(name string, run func(cluster)) {
		if !t.Run(name, func(t *testing.T) { run(cluster{p.For(t), t, api}) }) {
			t.FailNow()
		}
	}
	stage("without a policy all passes, and no node has a rule", func(c cluster) {
		c.create("/api/v1/namespaces", `{"metadata": {"name": "shop"}}`)
		c.create("/api/v1/namespaces/shop/services", `{"metadata": {"name": "server"}, "spec": {"selector": {"app": "server"}, "ipFamilyPolicy": "RequireDualStack",
			"ports": [{"name": "a", "port": 8080}, {"name": "b", "port": 8081}]}}`)
		c.start(server, "sleep 9999 | nc -l -p 9000 > /dev/shm/heard")
		c.start(near, "true")
		c.start(far, "true")
		c.start(stranger, "while sleep 1; do date +%s; done | nc "+c.addresses(server)[0]+" 9000")
		c.expect(c.matrix(false))
		c.wantNoRules()
	})
	var matrix []fetch
	stage("policies block, and what they allow passes", func(c cluster) {
		c.kubectl("apply", "--filename", "testdata/policies.yaml")
		matrix = c.matrix(true)
		c.expect(matrix)
	})
	stage("a new pod is never open", func(c cluster) {
		// The stranger tries every address that it may get, and it tries the stranger from its first moment.
		share := strings.TrimRight(c.addresses(server)[0], "0123456789")
		harness.Must(c.t, c.in(stranger, `(while true; do sleep 1 | nc -l -p 9001 >>/dev/shm/leaks; done &
			while sleep 0.5; do for i in $(seq 2 12); do timeout 1 wget -q -O - http://`+share+`$i:8082/hostname >>/dev/shm/leaks & done; done) </dev/null >/dev/null 2>&1 &`).Err)
		c.start(sealed, "while true; do echo from sealed | timeout 1 nc "+c.addresses(stranger)[0]+" 9001 & sleep 0.2; done")
		c.addresses(sealed)
		c.wantLeaks(false)
	})
	stage("the rules outlast kiln-boot, and a connection outlasts the rules", func(c cluster) {
		c.Exec(worker, "systemctl", "stop", "kiln-boot")
		c.expect(matrix)
		c.Exec(worker, "systemctl", "start", "kiln-boot")
		c.expect(matrix)
		harness.Must(c.t, c.in(server, `was=$(wc -l </dev/shm/heard); sleep 3; test $(wc -l </dev/shm/heard) -gt $was`).Err)
	})
	stage("no pod is open after a reboot", func(c cluster) {
		c.Run("lab", "reboot", worker)
		harness.Eventually(c.t, patience, "the pods to return", func() error {
			return errors.Join(c.in(sealed, "true").Err, c.in(server, "true").Err, c.in(near, "true").Err)
		})
		harness.Eventually(c.t, patience, "the server's new address", func() error {
			return c.in(server, "ip address | grep -F ' "+c.addresses(server)[0]+"/'").Err
		})
		c.expect(c.matrix(true))
		c.wantLeaks(false)
	})
	stage("kiln check proves it", func(c cluster) {
		if out := c.Run("check"); !strings.Contains(out, "a NetworkPolicy blocked one port and let another pass, on 2 of the nodes") {
			c.t.Error(out)
		}
		for _, node := range []string{plane, worker} {
			if n, err := kube.Get[kube.Node](c.t.Context(), c.api, "/api/v1/nodes/"+node); err != nil || !n.EnforcesPolicy() {
				c.t.Errorf("%s has the annotations %v (%v)", node, n.Annotations, err)
			}
		}
	})
	stage("the rules go with the last policy", func(c cluster) {
		c.kubectl("delete", "--filename", "testdata/policies.yaml")
		c.wantNoRules()
		c.expect(c.matrix(false))
		c.wantLeaks(true)
	})
	stage("nodes may read what they need, and no more", func(c cluster) {
		for question, allowed := range map[string]bool{
			`"verb": "watch", "resource": "pods"`: true, `"verb": "list", "resource": "secrets"`: false, `"verb": "patch", "resource": "pods"`: false,
			`"verb": "get", "resource": "pods", "subresource": "log"`: false, `"verb": "delete", "group": "networking.k8s.io", "resource": "networkpolicies"`: false,
		} {
			review, err := kube.Create(c.t.Context(), c.api, "/apis/authorization.k8s.io/v1/subjectaccessreviews",
				json.RawMessage(`{"spec": {"groups": ["kiln:nodes"], "resourceAttributes": {`+question+`}}}`))
			if err != nil || harness.Decode[struct{ Status struct{ Allowed bool } }](c.t, string(review)).Status.Allowed != allowed {
				c.t.Errorf("%s (%v)", review, err)
			}
		}
	})
	stage("a worker whose control planes are older still runs pods", func(c cluster) {
		c.kubectl("delete", "clusterrolebinding", "kiln:network-policy")
		c.Exec(worker, "systemctl", "restart", "kiln-boot")
		harness.Eventually(c.t, patience, "kiln status to say why", func() error {
			if out := c.Run("status", "--json"); !strings.Contains(out, "it may not read them") {
				return errors.New(out)
			}
			return nil
		})
		canary := pod{"shop", "canary", "canary", worker}
		c.start(canary, "true")
		c.expect([]fetch{{far, c.addresses(canary)[0], "8080", true}})
		c.wantNoRules()
	})
}

// wantLeaks looks whether the stranger has reached a pod of the shop, and whether the sealed pod has reached the stranger.
func (c cluster) wantLeaks(want bool) {
	c.t.Helper()
	harness.Eventually(c.t, map[bool]time.Duration{true: patience}[want], "the stranger's record", func() error {
		r := c.in(stranger, "cat /dev/shm/leaks")
		if both := strings.Contains(r.Stdout, "server\n") && strings.Contains(r.Stdout, "from sealed\n"); want && !both || !want && r.Stdout != "" {
			return fmt.Errorf("it has %q", r.Stdout)
		}
		return r.Err
	})
}
