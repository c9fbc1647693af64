//go:build e2e || cluster

// Package lifecycle keeps real clusters through what comes after the first boot.
// Each test chains its stages on one cluster, whose certificates run out meanwhile.
package lifecycle

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

const (
	life       = 2 * time.Minute
	patience   = 150 * time.Second
	header     = "apiVersion: kiln/v1\nname: lifecycle\n"
	shortLived = "cluster: {certificateLife: 2m}\n"
	firstPlane = "control-plane-1"
	theWorker  = "worker-1"
	nodes      = "/api/v1/nodes/"
)

func TestMain(m *testing.M) { harness.Main(m) }

type cluster struct {
	*harness.Project
	t *testing.T
	// recipient is the public half of the file identity.
	recipient string
}

func up(t *testing.T, manifest string, flags ...string) cluster {
	return upIn(t, harness.New(t, header+manifest), flags...)
}

func upIn(t *testing.T, p *harness.Project, flags ...string) cluster {
	identity, err := age.GenerateX25519Identity()
	harness.Must(t, err)
	c := cluster{p, t, identity.Recipient().String()}
	harness.Must(t, os.WriteFile(c.Path("identity"), []byte(identity.String()), 0o600))
	// The short lease has a dead machine count as silent within seconds.
	c.Up(append(flags, "--lease", "30s")...)
	return c
}

// stage runs a subtest, and reports whether it passed.
func (c cluster) stage(name string, run func(cluster)) bool {
	return c.t.Run(name, func(t *testing.T) {
		in := cluster{c.For(t), t, c.recipient}
		defer func() {
			if t.Failed() {
				t.Log(in.Try("status").Stdout)
			}
		}()
		run(in)
	})
}

// await tries seldom, since each try starts a program.
func (c cluster) await(what string, try func() error) {
	c.t.Helper()
	harness.Eventually(c.t, patience, what, func() error {
		err := try()
		if err != nil {
			time.Sleep(time.Second)
		}
		return err
	})
	c.t.Log(time.Now().Format(time.TimeOnly), what)
}

func (c cluster) awaitNode(name, what string, reached func(protocol.NodeStatus) bool) {
	c.t.Helper()
	c.await(name+" "+what, func() error {
		r := c.Try("status", "--json")
		if r.Err != nil {
			return r.Err
		}
		if n := named(harness.Decode[protocol.Status](c.t, r.Stdout), name); !reached(n) {
			return fmt.Errorf("it is %s (%s; %s), silent: %t, removal: %q", n.Phase, n.Detail, n.Error, n.Silent, n.Removal)
		}
		return nil
	})
}

// named returns the zero NodeStatus for a name that no node has.
func named(s protocol.Status, name string) protocol.NodeStatus {
	for _, n := range s.Nodes {
		if n.Name == name {
			return n
		}
	}
	return protocol.NodeStatus{}
}

func (c cluster) awaitReady(names ...string) {
	c.t.Helper()
	since := time.Now()
	for _, name := range names {
		c.awaitNode(name, "is ready", func(n protocol.NodeStatus) bool { return n.Ready && n.Seen.After(since) })
	}
}

func (c cluster) awaitOff(name string) {
	c.t.Helper()
	c.await(name+" has powered itself off", func() error {
		states, err := supervisor.Do(c.t.Context(), c.Lab(), supervisor.Request{Verb: supervisor.List})
		if err == nil && !slices.ContainsFunc(states, func(s supervisor.State) bool { return s.Name == name && s.Power == supervisor.Off }) {
			err = errors.New("it is on")
		}
		return err
	})
}

// disk is a path in a container node's state.
func (c cluster) disk(name, path string) string {
	return filepath.Join(c.Lab().Home(name), "state", path)
}

func (c cluster) wantWiped(name string) {
	c.t.Helper()
	c.awaitOff(name)
	for _, path := range []string{"var/lib/kiln/node.json", "var/lib/kiln/etcd", "var/lib/etcd/member", "var/lib/kubelet/pki", "etc/kubernetes/pki", "var/lib/containerd"} {
		if _, err := os.Lstat(c.disk(name, path)); !errors.Is(err, os.ErrNotExist) {
			c.t.Errorf("%s still has %s (%v)", name, path, err)
		}
	}
}

// destroy pulls the plug and takes the disk, so that the next start is a fresh machine's.
func (c cluster) destroy(names ...string) {
	c.t.Helper()
	c.Run(append([]string{"lab", "stop"}, names...)...)
	for _, name := range names {
		harness.Must(c.t, os.RemoveAll(c.disk(name, "")))
	}
}

// refuses runs kiln, which must end with that exit code and say that.
func (c cluster) refuses(code int, text string, args ...string) {
	c.t.Helper()
	if r := c.Try(args...); r.Code != code || !strings.Contains(r.Stderr, text) {
		c.t.Errorf("kiln %s: got exit %d, want %d with %q\n%s%s", strings.Join(args, " "), r.Code, code, text, r.Stdout, r.Stderr)
	}
}

// says runs kiln, which must succeed and print that.
func (c cluster) says(text string, args ...string) {
	c.t.Helper()
	r := c.Try(args...)
	harness.Must(c.t, r.Err)
	if c.t.Logf("kiln %s\n%s%s", strings.Join(args, " "), r.Stderr, r.Stdout); !strings.Contains(r.Stdout, text) {
		c.t.Errorf("it did not print %q", text)
	}
}

func (c cluster) create(path, object string) {
	c.t.Helper()
	api := c.API()
	c.await("made an object in "+path, func() error {
		if _, err := kube.Create(c.t.Context(), api, path, json.RawMessage(object)); !kube.IsConflict(err) {
			return err
		}
		return nil
	})
}

func (c cluster) awaitGone(path string) {
	c.t.Helper()
	api := c.API()
	c.await(path+" is gone", func() error {
		if _, err := api.Raw(c.t.Context(), path); !kube.IsNotFound(err) {
			return errors.Join(errors.New("it is there"), err)
		}
		return nil
	})
}

func (c cluster) awaitText(path, text string) {
	c.t.Helper()
	api := c.API()
	c.await(path+" has "+text, func() error {
		body, err := api.Raw(c.t.Context(), path)
		if err == nil && !strings.Contains(string(body), text) {
			err = fmt.Errorf("it is %.300s", body)
		}
		return err
	})
}

func (c cluster) cordon(name string, on bool) {
	c.t.Helper()
	harness.Must(c.t, kube.Patch(c.t.Context(), c.API(), nodes+name, json.RawMessage(fmt.Sprintf(`{"spec": {"unschedulable": %t}}`, on))))
}

func (c cluster) wantCordoned(name string, want bool) {
	c.t.Helper()
	if n, err := kube.Get[kube.Node](c.t.Context(), c.API(), nodes+name); err != nil || n.Spec.Unschedulable != want {
		c.t.Errorf("%s is cordoned: %t, want %t (%v)", name, n.Spec.Unschedulable, want, err)
	}
}

// wantMembers asks etcd itself, at a control plane's first endpoint.
func (c cluster) wantMembers(plane, at string, want ...string) {
	c.t.Helper()
	node, _ := c.Lab().Node(at)
	const pki = "/etc/kubernetes/pki/"
	list := harness.Decode[struct{ Members []struct{ Name string } }](c.t, c.Exec(plane, "etcdctl", "--endpoints", "https://"+node.Address.String()+":2379",
		"--cacert", pki+"etcd/ca.crt", "--cert", pki+"apiserver-etcd-client.crt", "--key", pki+"apiserver-etcd-client.key", "member", "list", "--write-out", "json"))
	var got []string
	for _, m := range list.Members {
		got = append(got, m.Name)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		c.t.Errorf("etcd's members are %q, want %q", got, want)
	}
}

// runsPods has a new pod scheduled, started on worker-1, and its log fetched
// through the API server. That takes most of the cluster's certificates.
func (c cluster) runsPods(name string) {
	c.t.Helper()
	c.runsPodsOn("worker-1", name)
}

func (c cluster) runsPodsOn(node, name string) {
	c.t.Helper()
	c.create(pods, sleeperOn(node, name))
	c.awaitText(pods+"/"+name+"/log", "reached the API's Service")
}

const pods = "/api/v1/namespaces/default/pods"

func sleeper(name string) string { return sleeperOn("worker-1", name) }

func sleeperOn(node, name string) string {
	const script = `trap exit TERM; until wget -T 2 -O - http://$KUBERNETES_SERVICE_HOST:443 2>&1 | grep -q 400; do sleep 1; done; echo \"reached the API's Service\"; sleep 9999 & wait`
	return `{"metadata": {"name": "` + name + `", "labels": {"app": "` + name + `"}}, "spec": {
		"nodeSelector": {"kubernetes.io/hostname": "` + node + `"}, "terminationGracePeriodSeconds": 1,
		"containers": [{"name": "main", "image": "` + osimage.ProbeRef + `", "command": ["sh", "-c", "` + script + `"]}]}}`
}
