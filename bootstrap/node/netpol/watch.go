package netpol

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"reflect"
	"sync"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
)

const (
	policiesPath   = "/apis/networking.k8s.io/v1/networkpolicies"
	podsPath       = "/api/v1/pods"
	namespacesPath = "/api/v1/namespaces"
)

// view is what this node has read of the cluster. It reads no more than its rules need.
type view struct {
	// changes counts those that may alter a rule.
	changes control.Value[int]
	// wantOwn asks for this node's pods, and wantPeers for all others and the namespaces.
	wantOwn, wantPeers control.Value[bool]

	mu sync.Mutex
	// policies and own are by namespace and name, and nil until they are listed.
	policies map[string]map[string]policy
	own      map[string]map[string]*pod
	peers    peers
	// forbidden is set while this node may not read policies.
	forbidden bool
}

func (v *view) wake() { v.changes.Update(func(n *int) { *n++ }) }

func (v *view) update(change func() (matters bool)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if change() {
		v.wake()
	}
}

// collection says how one kind of object goes into the view.
type collection[T kube.Object] struct {
	task, path string
	// reset begins a list, and set takes each object of it and each change.
	reset func()
	set   func(object T, exists bool) (matters bool)
	// forget, for followWhile, drops the objects once nothing keeps them up to date.
	forget func()
	// failed may be nil.
	failed func(error) error
}

func (c collection[T]) follow(ctx context.Context, client *kube.Client, v *view, status *control.Status) {
	defer status.Outcome(c.task, nil)
	kube.Follow(ctx, client, c.path, kube.Events[T]{
		Listed: func(all []T) {
			v.update(func() bool {
				c.reset()
				for _, object := range all {
					c.set(object, true)
				}
				return true
			})
			status.Outcome(c.task, nil)
		},
		Changed: func(object T, deleted bool) { v.update(func() bool { return c.set(object, !deleted) }) },
		Failed: func(err error) {
			if c.failed != nil {
				err = c.failed(err)
			}
			status.Outcome(c.task, err)
		},
	})
}

func (c collection[T]) followWhile(ctx context.Context, client *kube.Client, v *view, status *control.Status, wanted control.Input[bool]) {
	isTrue := func(b bool) bool { return b }
	for ctx.Err() == nil {
		if _, err := wanted.Await(ctx, isTrue); err != nil {
			return
		}
		while, stop := wanted.While(ctx, isTrue, nil)
		c.follow(while, client, v, status)
		stop()
		v.update(func() bool {
			c.forget()
			return false
		})
	}
}

func (v *view) allPolicies() collection[policy] {
	return collection[policy]{
		task: "watching NetworkPolicies", path: policiesPath, failed: v.noteRefusal,
		reset: func() { v.policies = map[string]map[string]policy{} },
		set: func(p policy, exists bool) bool {
			put(v.policies, p.Namespace, p.Name, p, exists)
			return true
		},
	}
}

func (v *view) ownPods(node string) collection[apiPod] {
	return collection[apiPod]{
		task: "watching its pods", path: podsPath + "?fieldSelector=spec.nodeName%3D" + node,
		reset:  func() { v.own = map[string]map[string]*pod{} },
		forget: func() { v.own = nil },
		set: func(a apiPod, exists bool) bool {
			old, p := v.own[a.Namespace][a.Name], a.pod()
			// The node knows the addresses sooner, and better.
			p.addresses = nil
			put(v.own, a.Namespace, a.Name, p, exists && !a.Spec.HostNetwork)
			return !reflect.DeepEqual(old, v.own[a.Namespace][a.Name])
		},
	}
}

func (v *view) otherPods(node string) collection[apiPod] {
	return collection[apiPod]{
		task: "watching pods", path: podsPath,
		reset: func() {
			v.peers.pods, v.peers.claims, v.peers.inUse = map[string]map[string]*pod{}, map[netip.Addr]int{}, nil
		},
		forget: func() { v.peers.pods, v.peers.claims, v.peers.inUse = nil, nil, nil },
		set: func(a apiPod, exists bool) bool {
			if !exists || a.Spec.NodeName == node {
				return v.peers.setPod(a.Namespace, a.Name, nil)
			}
			return v.peers.setPod(a.Namespace, a.Name, a.pod())
		},
	}
}

func (v *view) allNamespaces() collection[namespace] {
	return collection[namespace]{
		task: "watching namespaces", path: namespacesPath,
		reset:  func() { v.peers.namespaces, v.peers.inUse = map[string]labels{}, nil },
		forget: func() { v.peers.namespaces = nil },
		set:    func(n namespace, exists bool) bool { return v.peers.setNamespace(n.Name, n.Labels, exists) },
	}
}

// watch returns when the context ends.
func (v *view) watch(ctx context.Context, c *kube.Client, status *control.Status, node string) {
	var wg sync.WaitGroup
	wg.Go(func() { v.allPolicies().follow(ctx, c, v, status) })
	wg.Go(func() { v.ownPods(node).followWhile(ctx, c, v, status, &v.wantOwn) })
	wg.Go(func() { v.otherPods(node).followWhile(ctx, c, v, status, &v.wantPeers) })
	wg.Go(func() { v.allNamespaces().followWhile(ctx, c, v, status, &v.wantPeers) })
	wg.Wait()
}

func (v *view) noteRefusal(err error) error {
	if status, ok := errors.AsType[*kube.StatusError](err); !ok || status.Code != http.StatusForbidden {
		return err
	}
	v.update(func() bool {
		v.forbidden = true
		return true
	})
	return errors.New("it may not read them; a control plane grants that when it starts, if its image is as new as this one")
}
