//go:build cluster

package faults

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
)

const (
	etcdctl = "etcdctl --command-timeout 2s --cacert /etc/kubernetes/pki/etcd/ca.crt " +
		"--cert /etc/kubernetes/pki/etcd/healthcheck-client.crt --key /etc/kubernetes/pki/etcd/healthcheck-client.key "
	markerPath = "/api/v1/namespaces/default/configmaps"
)

// secret matches a private key, an enrolment credential and a bootstrap token.
var secret = regexp.MustCompile(`PRIVATE KEY|kiln1:\S+:[\w-]{43}|[^\w.-][a-z0-9]{6}\.[a-z0-9]{16}[^\w.-]`)

type object struct {
	kube.ObjectMeta `json:"metadata"`
}

type member struct {
	ID        uint64
	Name      string
	IsLearner bool
}

func (c cluster) members(on string) []member {
	c.t.Helper()
	return harness.Decode[struct{ Members []member }](c.t, c.Exec(on, "sh", "-c", etcdctl+"member list --write-out json")).Members
}

// mark stores something that only this cluster holds, and returns the test that it still does.
func (c cluster) mark() (check func()) {
	c.t.Helper()
	return c.markThrough(c.API())
}

func (c cluster) markThrough(api *kube.Client) (check func()) {
	c.t.Helper()
	var marker object
	harness.Eventually(c.t, time.Minute, "a write", func() (err error) {
		marker, err = kube.Create(c.t.Context(), api, markerPath, object{kube.ObjectMeta{GenerateName: "marker-"}})
		return err
	})
	return func() {
		c.t.Helper()
		var found object
		// The connection may still lead to a machine that has been killed since.
		harness.Eventually(c.t, time.Minute, "a read", func() (err error) {
			if found, err = kube.Get[object](c.t.Context(), api, markerPath+"/"+marker.Name); kube.IsNotFound(err) {
				return nil
			}
			return err
		})
		if found.UID != marker.UID {
			c.t.Errorf("the cluster has lost its data: %s is gone", marker.Name)
		}
	}
}

// born returns when the cluster's data began.
func (c cluster) born() time.Time {
	c.t.Helper()
	namespace, err := kube.Get[object](c.t.Context(), c.API(), "/api/v1/namespaces/kube-system")
	harness.Must(c.t, err)
	return namespace.CreationTimestamp
}

// settle is every scenario's verdict: with no help, the machines that are on
// become exactly one healthy cluster.
func (c cluster) settle() {
	c.t.Helper()
	on, l := c.ready(), c.Lab()
	if *hosted {
		c.wantMembers(on)
	}
	c.t.Log(c.Run("check", "--timeout", "3m"))

	var planes []string
	views := map[string][]string{}
	for _, node := range l.Nodes {
		if slices.Contains(on, node.Name) && slices.Contains(node.Runs, manifests.ControlPlane) {
			planes = append(planes, node.Name)
			uid := c.Exec(node.Name, "kubectl", "--kubeconfig", "/etc/kubernetes/admin.conf", "--server", "https://"+node.Address.String()+":6443",
				"get", "namespace", "kube-system", "--output", "jsonpath={.metadata.uid}")
			views[uid] = append(views[uid], node.Name)
		}
	}
	if len(views) != 1 {
		c.t.Fatalf("the control planes serve these clusters: %v", views)
	}
	m, err := l.Manifest()
	harness.Must(c.t, err)
	if m.StackedEtcd() {
		var voters []string
		members := c.members(planes[0])
		for _, member := range members {
			if !member.IsLearner {
				voters = append(voters, member.Name)
			}
		}
		if slices.Sort(voters); len(members) != len(planes) || !slices.Equal(voters, slices.Sorted(slices.Values(planes))) {
			c.t.Errorf("the control planes are %v, and etcd has %+v", planes, members)
		}
	}
	if tokens := c.Tokens(); len(tokens) > 0 {
		c.t.Errorf("bootstrap tokens are left: %v", tokens)
	}

	said := map[string]string{"kiln status": c.Run("status", "--json")}
	for _, name := range l.Names() {
		log, _ := os.ReadFile(l.ConsolePath(name)) // One that was never on has none.
		said[name] = string(log)
	}
	for who, text := range said {
		if found := secret.FindString(text); found != "" {
			c.t.Errorf("%s shows a secret: %q", who, found)
		}
	}
}

// apiIsReachable asks from each Kubernetes node that is on, the way its kubelet does.
func (c cluster) apiIsReachable() {
	c.t.Helper()
	l := c.Lab()
	for _, s := range c.do(supervisor.List) {
		node, ok := l.Node(s.Name)
		if !ok || s.Power != supervisor.On || !(manifests.Machine{Runs: node.Runs}).InKubernetes() {
			continue
		}
		harness.Eventually(c.t, time.Minute, node.Name+" to reach the API", func() error {
			// One answer could be luck in the balancer's choice.
			for range 5 {
				r := c.TryExec(node.Name, "kubectl", "--kubeconfig", "/etc/kubernetes/kubelet.conf", "--server", fmt.Sprint("https://127.0.0.1:", protocol.BalancerPort),
					"--request-timeout", "5s", "get", "node", node.Name)
				if r.Err != nil || !strings.Contains(r.Stdout, node.Name) {
					return fmt.Errorf("%q: %w", r.Stdout, r.Err)
				}
			}
			return nil
		})
	}
}
