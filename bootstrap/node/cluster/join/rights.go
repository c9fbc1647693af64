// Package join is a control plane's work inside the cluster for the
// rendezvous: it records who is admitted, mints and deletes their tokens, and
// approves their certificates against those records.
package join

import (
	"context"
	"fmt"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	namespace = "kiln-system"
	// joinGroup stands in for kubeadm's own group, whose members may register under any name.
	joinGroup = "system:bootstrappers:kiln"
	// readerGroup holds every node's kiln-boot, since a kubelet may not list Nodes.
	readerGroup = "kiln:nodes"
	rbacGroup   = "rbac.authorization.k8s.io"
)

type rule struct {
	APIGroups     []string `json:"apiGroups"`
	Resources     []string `json:"resources"`
	ResourceNames []string `json:"resourceNames,omitempty"`
	Verbs         []string `json:"verbs"`
}

// right is a role and its binding to one group. Without a namespace it holds in all.
type right struct {
	name, namespace, group string
	rules                  []rule
}

var (
	core   = []string{""}
	get    = []string{"get"}
	follow = []string{"get", "list", "watch"}

	rights = []right{
		{"kiln:join", "", joinGroup, []rule{
			{core, []string{"nodes"}, nil, get},
			{[]string{"certificates.k8s.io"}, []string{"certificatesigningrequests"}, nil, []string{"create", "get", "list", "watch"}},
		}},
		{"kiln:join", "kube-system", joinGroup, []rule{
			{core, []string{"configmaps"}, []string{"kubeadm-config", "kubelet-config", "kube-proxy"}, get},
		}},
		{"kiln:read", "", readerGroup, []rule{{core, []string{"nodes"}, nil, follow}}},
		{"kiln:read", "default", readerGroup, []rule{
			{[]string{"discovery.k8s.io"}, []string{"endpointslices"}, []string{"kubernetes"}, follow},
		}},
	}
	// policyRight is a role of its own, since a control plane with an older image would take new rules out of kiln:read.
	policyRight = right{"kiln:network-policy", "", readerGroup, []rule{
		{core, []string{"namespaces", "pods"}, nil, []string{"list", "watch"}},
		{[]string{"networking.k8s.io"}, []string{"networkpolicies"}, nil, []string{"list", "watch"}},
	}}
)

type reference struct {
	APIGroup string `json:"apiGroup"`
	Kind     string `json:"kind"`
	Name     string `json:"name"`
}

// object has the fields of each kind that Install applies.
type object struct {
	kube.TypeMeta
	kube.ObjectMeta `json:"metadata"`
	Rules           []rule      `json:"rules,omitempty"`
	RoleRef         reference   `json:"roleRef,omitzero"`
	Subjects        []reference `json:"subjects,omitempty"`
	Handler         string      `json:"handler,omitempty"`
}

func newObject(apiVersion, kind, name string) object {
	return object{TypeMeta: kube.TypeMeta{APIVersion: apiVersion, Kind: kind}, ObjectMeta: kube.ObjectMeta{Name: name}}
}

// Install puts into the cluster what Kiln's nodes need there: the namespace of
// the records, their rights and those of people's kubeconfigs, and a RuntimeClass for each further runtime.
func Install(ctx context.Context, c *kube.Client, runtimes []string) error {
	objects := map[string]object{"/api/v1/namespaces/" + namespace: newObject("v1", "Namespace", namespace)}
	for _, r := range rights {
		r.addTo(objects)
	}
	for _, level := range []protocol.AccessLevel{protocol.AccessView, protocol.AccessEdit} {
		// Kubernetes' own roles leave out the Nodes.
		for _, role := range []string{string(level), "kiln:read"} {
			binding := bind(level.Group()+":"+role, "ClusterRole", role, level.Group())
			objects["/apis/"+rbacGroup+"/v1/clusterrolebindings/"+binding.Name] = binding
		}
	}
	for _, name := range runtimes {
		class := newObject("node.k8s.io/v1", "RuntimeClass", name)
		class.Handler = name
		objects["/apis/node.k8s.io/v1/runtimeclasses/"+name] = class
	}
	return apply(ctx, c, objects)
}

// AllowPolicies lets nodes read what they need to enforce NetworkPolicy.
func AllowPolicies(ctx context.Context, c *kube.Client) error {
	objects := map[string]object{}
	policyRight.addTo(objects)
	return apply(ctx, c, objects)
}

// addTo adds the role and its binding, by their paths.
func (r right) addTo(objects map[string]object) {
	kind, path := "ClusterRole", "/apis/"+rbacGroup+"/v1/clusterrole"
	if r.namespace != "" {
		kind, path = "Role", "/apis/"+rbacGroup+"/v1/namespaces/"+r.namespace+"/role"
	}
	role := newObject(rbacGroup+"/v1", kind, r.name)
	role.Rules = r.rules
	objects[path+"s/"+r.name], objects[path+"bindings/"+r.name] = role, bind(r.name, kind, r.name, r.group)
}

func bind(name, kind, role, group string) object {
	binding := newObject(rbacGroup+"/v1", kind+"Binding", name)
	binding.RoleRef, binding.Subjects = reference{rbacGroup, kind, role}, []reference{{rbacGroup, "Group", group}}
	return binding
}

func apply(ctx context.Context, c *kube.Client, objects map[string]object) error {
	for path, o := range objects {
		if err := kube.Apply(ctx, c, path, o); err != nil {
			return fmt.Errorf("applying %s %s: %w", o.Kind, o.Name, err)
		}
	}
	return nil
}
