package netpol

import (
	"net/netip"
	"regexp"
	"slices"

	"github.com/kiln/kiln/bootstrap/node/internal/cni"
	"github.com/kiln/kiln/bootstrap/node/podnet"
)

const (
	bridge = podnet.Bridge
	// vethPrefix is how the CNI's bridge plugin begins the names of its ports.
	vethPrefix = "veth"
)

// vethName is also fit to be part of a chain's.
var vethName = regexp.MustCompile(`^` + vethPrefix + `[\w.-]{1,11}$`)

// sandbox is a pod's network as the container runtime made it. The API learns of that only once the pod runs.
type sandbox struct {
	namespace, name, uid string
	veth                 string
	addresses            []netip.Addr
}

// unknown is the sandbox as a pod that belongs to no group.
func (s sandbox) unknown() local {
	return local{&pod{namespace: s.namespace, addresses: s.addresses}, s.veth}
}

type ports struct {
	sandboxes []sandbox
	// foreign are the veths that are ports of other bridges.
	foreign []string
}

// portsOf joins the results that libcni keeps with the veths, which are true if they are on the pods' bridge.
// Results outlive a reboot, and their veths do not.
func portsOf(results [][]byte, veths map[string]bool) (p ports) {
	taken := map[string]bool{}
	for _, text := range results {
		s := parseResult(text, veths)
		claims := []string{s.veth}
		for _, a := range s.addresses {
			claims = append(claims, a.String())
		}
		// nft would refuse the whole transaction for a key that a map has twice.
		if s.veth == "" || slices.ContainsFunc(claims, func(c string) bool { return taken[c] }) {
			continue
		}
		for _, c := range claims {
			taken[c] = true
		}
		p.sandboxes = append(p.sandboxes, s)
	}
	for name, ours := range veths {
		if !ours && vethName.MatchString(name) {
			p.foreign = append(p.foreign, name)
		}
	}
	return p
}

// parseResult gives no veth for a result that is half written, or of another network.
func parseResult(text []byte, veths map[string]bool) sandbox {
	r := cni.Parse(text)
	s := sandbox{namespace: r.Namespace, name: r.Name, uid: r.UID, addresses: r.Addresses}
	for _, link := range r.Links {
		if veths[link] && vethName.MatchString(link) {
			s.veth = link
		}
	}
	return s
}
