package workload_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/coredns"
	"github.com/kiln/kiln/bootstrap/node/cluster/kubeproxy"
	"github.com/kiln/kiln/bootstrap/node/cluster/workload"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/fakekube"
)

const (
	system = "/api/v1/namespaces/kube-system/"
	apps   = "/apis/apps/v1/namespaces/kube-system/"
	// The states of a container, given its pod's readiness, restarts and what it waits for.
	state = `{"status": {"conditions": [{"type": "Ready", "status": %q}], "containerStatuses": [{"restartCount": %d, "state": {"waiting": {"reason": %q}}}]}}`
)

// cluster plays the controllers and the kubelets for one program, which has a pod on each node.
type cluster struct {
	*fakekube.Server
	client     *kube.Client
	name, path string
	// crashes, lacks and off name the nodes where the new image crashes, that lack it, and that have lost power.
	crashes, lacks, off string
}

var machines = []string{"a-worker", "b-worker", "plane"}

func (c *cluster) image(tag string) osimage.Container {
	return osimage.Container{Name: c.name, Ref: "kiln.invalid/" + c.name + ":" + tag}
}

func (c *cluster) runs(at, tag string) bool { return strings.Contains(c.JSON(at), c.image(tag).Ref) }
func (c *cluster) pod(node string) string   { return system + "pods/" + c.name + "-" + node }

func (c *cluster) setNode(node, ready string) {
	c.Put("/api/v1/nodes/"+node, `{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, ready)
}

func (c *cluster) tick() {
	tag := map[bool]string{false: "old", true: "new"}[c.runs(c.path, "new")]
	for _, node := range machines {
		// The Deployment replaces its pods by itself, but the DaemonSet stops at a node that is off.
		if c.name == osimage.CoreDNS && !c.runs(c.pod(node), tag) {
			c.Delete(c.pod(node))
		}
		if c.JSON(c.pod(node)) != "null" {
			continue
		}
		label := map[string]string{osimage.CoreDNS: "kube-dns", osimage.Proxy: "kube-proxy"}[c.name]
		c.Put(c.pod(node), `{"metadata": {"labels": {"k8s-app": %q}}, "spec": {"nodeName": %q, "containers": [{"image": %q}]}}`, label, node, c.image(tag).Ref)
		switch {
		case node == c.off:
		case tag == "new" && strings.Contains(c.crashes, node):
			c.Put(c.pod(node), state, "False", 1, "")
		case tag == "new" && strings.Contains(c.lacks, node):
			c.Put(c.pod(node), state, "False", 0, "ImagePullBackOff")
		default:
			c.Put(c.pod(node), state, "True", 0, "")
		}
	}
}

func (c *cluster) upgrade(ctx context.Context) error {
	if c.name == osimage.CoreDNS {
		return coredns.Upgrade(ctx, c.client, c.image("new"))
	}
	return kubeproxy.Upgrade(ctx, c.client, c.image("new"), func(ctx context.Context) error {
		c.Put(system+"configmaps/kube-proxy", `{"data": {"config.conf": "kubeadm's"}}`)
		c.Put(c.path, `{"spec": {"minReadySeconds": null}}`)
		return workload.SetImage(ctx, c.client, c.path, c.image("new"))
	})
}

func forBoth(t *testing.T, test func(*testing.T, *cluster)) {
	for name, kind := range map[string]string{osimage.Proxy: "daemonsets/", osimage.CoreDNS: "deployments/"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := &cluster{name: name, path: apps + kind + name}
				c.Server, c.client = fakekube.New(t)
				c.Put(c.path, `{"spec": {"minReadySeconds": 7, "template": {"spec": {"containers": [{"name": %q, "image": %q}]}}}}`, name, c.image("old").Ref)
				c.Put(system+"configmaps/kube-proxy", `{"data": {"config.conf": "the operator's"}}`)
				for _, node := range machines {
					c.setNode(node, "True")
				}
				c.Put("/api/v1/nodes/plane", `{"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}`)
				c.tick()
				go func() {
					for control.Sleep(t.Context(), 700*time.Millisecond) {
						c.tick()
					}
				}()
				test(t, c)
			})
		})
	}
}

func (c *cluster) want(t *testing.T, tag string, nodes ...string) {
	t.Helper()
	for _, node := range nodes {
		if !c.runs(c.pod(node), tag) || !c.runs(c.path, tag) {
			t.Errorf("%s runs %s of %s, want the %s image", node, c.JSON(c.pod(node)), c.JSON(c.path), tag)
		}
	}
	if left := c.JSON(system + "configmaps/kiln-upgrade-" + c.name); left != "null" {
		t.Errorf("left behind: %s", left)
	}
}

func (c *cluster) wantUndone(t *testing.T, err error, cause string) {
	t.Helper()
	if _, fatal := errors.AsType[health.Fatal](err); !fatal || !strings.HasPrefix(err.Error(), c.name+" "+cause) || !strings.HasSuffix(err.Error(), "; the change was undone") {
		t.Errorf("the upgrade gives %v", err)
	}
	c.want(t, "old", machines...)
	if spec, config := c.JSON(c.path), c.JSON(system+"configmaps/kube-proxy"); !strings.Contains(spec, `"minReadySeconds":7`) || !strings.Contains(config, "the operator's") {
		t.Errorf("put back are %s and %s", spec, config)
	}
}

func TestAnUpgradeReplacesEveryPodOnce(t *testing.T) {
	forBoth(t, func(t *testing.T, c *cluster) {
		first := c.upgrade(t.Context())
		pod := c.JSON(c.pod("plane"))
		if err := errors.Join(first, c.upgrade(t.Context())); err != nil || c.JSON(c.pod("plane")) != pod {
			t.Errorf("%v, and %s became %s", err, pod, c.JSON(c.pod("plane")))
		}
		c.want(t, "new", machines...)
	})
}

func TestACrashIsNamedAndUndone(t *testing.T) {
	forBoth(t, func(t *testing.T, c *cluster) {
		c.crashes = "b-worker"
		c.wantUndone(t, c.upgrade(t.Context()), "does not start: "+fakekube.Log)
	})
}

func TestAnImageThatNoNodeHasIsUndone(t *testing.T) {
	forBoth(t, func(t *testing.T, c *cluster) {
		c.lacks = strings.Join(machines, " ")
		c.wantUndone(t, c.upgrade(t.Context()), "is not healthy after")
	})
}

func TestTheNextControlPlaneUndoesWhatTheFirstBegan(t *testing.T) {
	forBoth(t, func(t *testing.T, c *cluster) {
		c.crashes = "b-worker"
		withdrawn, stop := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer stop()
		if err := c.upgrade(withdrawn); !errors.Is(err, context.DeadlineExceeded) || !c.runs(c.path, "new") {
			t.Fatalf("the first gives %v, and leaves %s", err, c.JSON(c.path))
		}
		time.Sleep(time.Minute)
		if c.runs(c.pod("b-worker"), "new") {
			c.Put(c.pod("b-worker"), state, "False", 3, "CrashLoopBackOff")
		}
		c.wantUndone(t, c.upgrade(t.Context()), "does not start")
	})
}

func TestSilentAndDeadNodesFailNoUpgrade(t *testing.T) {
	forBoth(t, func(t *testing.T, c *cluster) {
		c.lacks, c.off = "a-worker", "b-worker"
		// The cluster takes a while to notice.
		time.AfterFunc(50*time.Second, func() { c.setNode(c.off, "Unknown") })
		if err := c.upgrade(t.Context()); err != nil {
			t.Error(err)
		}
		c.want(t, "new", "plane")
	})
}

func TestAnOperatorsOwnImageStays(t *testing.T) {
	forBoth(t, func(t *testing.T, c *cluster) {
		c.Put(c.path, `{"spec": {"template": {"spec": {"containers": [{"name": %q, "image": "site.example/fork:1"}]}}}}`, c.name)
		before := c.JSON(c.path)
		if err := c.upgrade(t.Context()); err != nil || c.JSON(c.path) != before {
			t.Errorf("%v, and it is now %s", err, c.JSON(c.path))
		}
	})
}

func TestAChangedKubeProxyThatCrashesIsUndoneOnItsOneNode(t *testing.T) {
	forBoth(t, func(t *testing.T, c *cluster) {
		if c.name != osimage.Proxy {
			return
		}
		untouched := c.JSON(c.pod("plane"))
		time.AfterFunc(2*time.Second, func() { c.Put(c.pod("a-worker"), state, "False", 1, "") })
		undo, err := kubeproxy.Change(t.Context(), c.client, []byte("kind: ConfigMap\ndata: {config.conf: nonsense}\n"))
		c.wantUndone(t, health.Undone(c.name, err, undo(t.Context())), "does not start")
		if c.JSON(c.pod("plane")) != untouched || !strings.Contains(c.JSON(c.pod("a-worker")), `"True"`) {
			t.Errorf("the pods are %s and %s", c.JSON(c.pod("plane")), c.JSON(c.pod("a-worker")))
		}
	})
}

func TestATryThatBrokeOffDoesNotSpoilTheUndo(t *testing.T) {
	forBoth(t, func(t *testing.T, c *cluster) {
		halfway := errors.New("kubeadm broke off")
		first := workload.Upgrade{Path: c.path, Image: c.image("new"), Write: func(context.Context) error {
			c.Put(c.path, `{"spec": {"minReadySeconds": null}}`)
			return halfway
		}}
		if c.name == osimage.Proxy {
			first.Config = "kube-proxy"
		}
		if err := first.Run(t.Context(), c.client); !errors.Is(err, halfway) {
			t.Fatal(err)
		}
		c.crashes = "b-worker"
		c.wantUndone(t, c.upgrade(t.Context()), "does not start")
	})
}
