package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	// These name a check, and the container of each client pod that makes it.
	podCheck    = "pod-to-pod"
	dnsCheck    = "service-dns"
	policyCheck = "policy"

	namespacesPath = "/api/v1/namespaces"
	ownLabel       = "kiln-check"
	hostnameLabel  = "kubernetes.io/hostname"
	port           = 8080
	// maxProbed nodes take part, however many there are.
	maxProbed = 5
	// abandoned is the age at which a namespace cannot belong to a check that still runs.
	abandoned = 24 * time.Hour
	// fetch ends once the page at $1 begins with $2. A server's page is its own name.
	fetch = `until timeout 5 wget -q -O - "$1" | grep -q "^$2"; do sleep 1; done`
)

// probes are a server and a client pod on each of a few nodes. Each client calls
// the next node's server by its address, and the Service of all servers by name.
type probes struct {
	Cluster
	life time.Duration

	mu        sync.Mutex
	ring      []kube.Node
	namespace namespace
	hasPolicy bool
}

func (p *probes) next(i int) kube.Node { return p.ring[(i+1)%len(p.ring)] }

func (p *probes) path(resource string) string {
	return namespacesPath + "/" + p.namespace.Name + "/" + resource
}

// serviceName ends in a dot, so that a wildcard under a search domain cannot answer for it.
func (p *probes) serviceName() string {
	return "servers." + p.namespace.Name + ".svc." + p.Manifest.Cluster.Network.DNSDomain + "."
}

func (p *probes) podToPod(ctx context.Context) (string, error) {
	if err := p.outcome(ctx, podCheck, func(i int) string { return "a pod on " + p.next(i).Name }); err != nil {
		return "", err
	}
	if len(p.ring) == 1 {
		return "a pod reached another on the only node", nil
	}
	return fmt.Sprintf("a pod on each of %d nodes reached one on another", len(p.ring)), nil
}

func (p *probes) service(ctx context.Context) (string, error) {
	if err := p.outcome(ctx, dnsCheck, func(int) string { return p.serviceName() }); err != nil {
		return "", err
	}
	return fmt.Sprintf("pods on %d of the nodes reached a Service by its name", len(p.ring)), nil
}

func (p *probes) outcome(ctx context.Context, check string, target func(i int) string) error {
	pods, err := p.deploy(ctx)
	if err != nil {
		return err
	}
	var found []string
	for i, node := range p.ring {
		client := pods[clientName(i)]
		switch state := client.container(check).State; {
		case state.Terminated != nil && state.Terminated.ExitCode == 0:
		case state.Running != nil:
			found = append(found, fmt.Sprintf("a pod on %s does not reach %s (%s)", node.Name, target(i), p.lastWords(ctx, client, check)))
		default:
			found = append(found, fmt.Sprintf("the probe on %s %s", node.Name, client.trouble()))
		}
	}
	return faults(found)
}

func (p *probes) lastWords(ctx context.Context, client pod, container string) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	line, _ := p.API.Raw(ctx, p.path("pods/"+client.Name+"/log?tailLines=1&container="+container))
	return cmp.Or(strings.TrimSpace(string(line)), "no answer")
}

func serverName(i int) string { return "server-" + strconv.Itoa(i) }
func clientName(i int) string { return "client-" + strconv.Itoa(i) }

// deploy makes whatever is missing, and returns the pods once all exist.
func (p *probes) deploy(ctx context.Context) (map[string]pod, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.prepare(ctx); err != nil {
		return nil, err
	}
	list, err := kube.List[pod](ctx, p.API, p.path("pods"))
	if err != nil {
		return nil, err
	}
	pods := map[string]pod{}
	for _, existing := range list {
		pods[existing.Name] = existing
	}
	ensure := func(want pod) (err error) {
		if _, ok := pods[want.Name]; !ok {
			pods[want.Name], err = kube.Create(ctx, p.API, p.path("pods"), want)
		}
		return err
	}
	if len(pods) == 0 {
		servers := service{ObjectMeta: kube.ObjectMeta{Name: "servers"}}
		servers.Spec.Selector, servers.Spec.Ports = map[string]string{ownLabel: "server"}, []servicePort{{port}}
		if _, err := kube.Create(ctx, p.API, p.path("services"), servers); err != nil && !kube.IsConflict(err) {
			return nil, err
		}
	}
	var found []string
	for i, node := range p.ring {
		if err := ensure(p.pod(serverName(i), node, serve())); err != nil {
			return nil, err
		}
		if why := pods[serverName(i)].trouble(); why != "" {
			found = append(found, fmt.Sprintf("the probe on %s %s", node.Name, why))
		}
	}
	if len(found) > 0 {
		return nil, faults(found)
	}
	for i, node := range p.ring {
		next := pods[serverName((i+1)%len(p.ring))]
		client := p.pod(clientName(i), node, fetcher(podCheck, next.Status.PodIP, next.Name), fetcher(dnsCheck, p.serviceName(), "server-"), policyProbe(next, p.next(i)))
		if err := ensure(client); err != nil {
			return nil, err
		}
	}
	return pods, nil
}

// prepare chooses the nodes and makes the namespace, once.
func (p *probes) prepare(ctx context.Context) error {
	if p.namespace.Name != "" {
		return nil
	}
	nodes, err := kube.List[kube.Node](ctx, p.API, nodesPath)
	if err != nil {
		return err
	}
	nodes = slices.DeleteFunc(nodes, func(n kube.Node) bool { return !n.Ready() })
	if want := min(2, p.expectedNodes()); len(nodes) < want {
		return fmt.Errorf("it needs %d Ready nodes and has %d", want, len(nodes))
	}
	// Names tend to sort by role, so an even spread meets most roles.
	p.ring = nil
	for i, count := 0, min(len(nodes), maxProbed); i < count; i++ {
		p.ring = append(p.ring, nodes[i*len(nodes)/count])
	}
	// If this were cut short, nobody would learn the name to clean up.
	p.namespace, err = kube.Create(context.WithoutCancel(ctx), p.API, namespacesPath, namespace{kube.ObjectMeta{
		GenerateName: "kiln-check-",
		Labels:       map[string]string{ownLabel: "namespace", "pod-security.kubernetes.io/enforce": "restricted"},
	}})
	return err
}

func (p *probes) pod(name string, node kube.Node, containers ...container) pod {
	kind, _, _ := strings.Cut(name, "-")
	return pod{ObjectMeta: kube.ObjectMeta{Name: name, Labels: map[string]string{ownLabel: kind}}, Spec: podSpec{
		Containers:    containers,
		RestartPolicy: "Never",
		// Naming the node instead would leave the scheduler untested.
		NodeSelector: map[string]string{hostnameLabel: node.Labels[hostnameLabel]},
		Tolerations:  []toleration{{"Exists"}},
		// The pods of a check that was killed end by themselves.
		ActiveDeadlineSeconds: int64((p.life + time.Minute).Seconds()),
	}}
}

func page(host string, port int) string {
	return "http://" + net.JoinHostPort(host, strconv.Itoa(port)) + "/hostname"
}

func fetcher(name, host, begins string) container {
	return probe(name, "sh", "-c", fetch, name, page(host, port), begins)
}

func probe(name string, command ...string) container {
	return container{Name: name, Image: osimage.ProbeRef, ImagePullPolicy: "Never", Command: command, SecurityContext: securityContext{
		RunAsNonRoot: true, RunAsUser: 65534, ReadOnlyRootFilesystem: true,
		Capabilities:   map[string][]string{"drop": {"ALL"}},
		SeccompProfile: map[string]string{"type": "RuntimeDefault"},
	}}
}

// remove deletes this check's namespace, and those of checks that were killed.
// Kubernetes takes some seconds more to finish that, and needs nobody to wait.
func (p *probes) remove(ctx context.Context) (string, error) {
	if p.namespace.Name == "" {
		return "", nil
	}
	all, err := kube.List[namespace](ctx, p.API, namespacesPath+"?labelSelector="+ownLabel+"%3Dnamespace")
	for _, ns := range all {
		ours := ns.Name == p.namespace.Name
		if ns.DeletionTimestamp.IsZero() && (ours || p.namespace.CreationTimestamp.Sub(ns.CreationTimestamp) > abandoned) {
			path := namespacesPath + "/" + ns.Name
			// The namespace's controller would wait five seconds before it began with the pods.
			err = errors.Join(err, p.API.Delete(ctx, path+"/pods"), p.API.Delete(ctx, policiesIn(ns.Name)), p.API.Delete(ctx, path))
		}
	}
	if err != nil {
		return "", fmt.Errorf("the namespace %s may be left: %w", p.namespace.Name, err)
	}
	return "", nil
}
