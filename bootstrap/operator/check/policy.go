package check

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/manifests"
)

const (
	// The policy lets the clients reach allowedPort, and only pods that do not exist blockedPort.
	allowedPort = port + 1
	blockedPort = port + 2
	// stillOpen is the exit code of a client that keeps reaching blockedPort.
	stillOpen = 3
	// fetchAllowedOnly ends once $1 answers, $2 then does not, and $1 again does in the same time, which
	// tells a block from a slow node. It exits with 3 once $2 has answered $3 times.
	fetchAllowedOnly = `get() { timeout 2 wget -q -O /dev/null "$1"; }
n=0
while true; do
  if ! get "$1"; then echo "what the policy allows does not answer"
  elif get "$2"; then echo "what the policy blocks answers"; n=$((n+1)); test $n = "$3" && exit 3
  elif get "$1"; then exit 0
  fi
  sleep 1
done`
)

// policy leaves open the port of the other checks, so that they do not depend on this one.
var policy = json.RawMessage(fmt.Sprintf(`{"metadata": {"name": "servers"}, "spec": {"podSelector": {"matchLabels": {%[1]q: "server"}}, "ingress": [
	{"ports": [{"port": %d}]},
	{"ports": [{"port": %d}], "from": [{"podSelector": {"matchLabels": {%[1]q: "client"}}}]},
	{"ports": [{"port": %[4]d}], "from": [{"podSelector": {"matchLabels": {%[1]q: "nobody"}}}]}]}}`, ownLabel, port, allowedPort, blockedPort))

// policyProbe never gives up on a server whose node says that it enforces policies.
func policyProbe(server pod, on kube.Node) container {
	tries := "2"
	if on.EnforcesPolicy() {
		tries = "unlimited"
	}
	return probe(policyCheck, "sh", "-c", fetchAllowedOnly, policyCheck, page(server.Status.PodIP, allowedPort), page(server.Status.PodIP, blockedPort), tries)
}

// serve listens on the checked ports first, so that none can seem blocked for being late.
func serve() container {
	const script = `httpd -p "$1" -h /etc && httpd -p "$2" -h /etc && exec httpd -f -p "$3" -h /etc`
	return probe("server", "sh", "-c", script, "server", strconv.Itoa(blockedPort), strconv.Itoa(allowedPort), strconv.Itoa(port))
}

func policiesIn(namespace string) string {
	return "/apis/networking.k8s.io/v1/namespaces/" + namespace + "/networkpolicies"
}

func (p *probes) addPolicy(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.prepare(ctx); err != nil || p.hasPolicy {
		return err
	}
	_, err := kube.Create(ctx, p.API, policiesIn(p.namespace.Name), policy)
	if p.hasPolicy = err == nil || kube.IsConflict(err); p.hasPolicy {
		return nil
	}
	return err
}

// policy passes where nothing promises to enforce one, and says so.
func (p *probes) policy(ctx context.Context) (string, error) {
	if err := p.addPolicy(ctx); err != nil {
		return "", err
	}
	pods, err := p.deploy(ctx)
	if err != nil {
		return "", err
	}
	var found, open []string
	for i, node := range p.ring {
		client, next := pods[clientName(i)], p.next(i)
		switch state := client.container(policyCheck).State; {
		case state.Terminated != nil && state.Terminated.ExitCode == 0:
		case state.Terminated != nil && state.Terminated.ExitCode == stillOpen:
			open = append(open, next.Name)
		case state.Running != nil:
			found = append(found, fmt.Sprintf("a NetworkPolicy does not hold for a pod on %s (%s)", next.Name, p.lastWords(ctx, client, policyCheck)))
		default:
			found = append(found, fmt.Sprintf("the probe on %s %s", node.Name, client.trouble()))
		}
	}
	switch {
	case len(open) == 0:
		return fmt.Sprintf("a NetworkPolicy blocked one port and let another pass, on %d of the nodes", len(p.ring)), faults(found)
	case p.Manifest.Cluster.Network.Plugin == manifests.PluginNone:
		return "NetworkPolicy is NOT enforced on " + strings.Join(open, ", ") + "; that is up to your own pod network", faults(found)
	}
	return "NetworkPolicy is NOT enforced on " + strings.Join(open, ", ") + "; kiln upgrade to an image of this release brings that", faults(found)
}
