package podnet

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"
)

// peer is another node. Its key is zero unless it has proved one.
type peer struct {
	Member
	key wgtypes.Key
}

// asset is a subnet or a key, which only one node can have.
type asset struct {
	subnet netip.Prefix
	key    wgtypes.Key
}

func (p peer) assets() (all []asset) {
	for _, s := range p.subnets() {
		all = append(all, asset{subnet: s})
	}
	if p.key != (wgtypes.Key{}) {
		all = append(all, asset{key: p.key})
	}
	return all
}

// roster is the other nodes, as their Nodes describe them.
type roster struct {
	peers map[string]peer
	// claimants counts them by what they say is theirs.
	claimants map[asset]int
}

func newRoster() roster { return roster{map[string]peer{}, map[asset]int{}} }

// put removes the peer for the zero Member.
func (r roster) put(name string, m Member) peer {
	for _, a := range r.peers[name].assets() {
		if r.claimants[a]--; r.claimants[a] == 0 {
			delete(r.claimants, a)
		}
	}
	p := peer{m, claimedKey(name, m.Claim)}
	for _, a := range p.assets() {
		r.claimants[a]++
	}
	if r.peers[name] = p; m == (Member{}) {
		delete(r.peers, name)
	}
	return p
}

func (r roster) contested(p peer) bool {
	return slices.ContainsFunc(p.assets(), func(a asset) bool { return r.claimants[a] > 1 })
}

// rightful leaves out each peer that claims what an older Node has. A kubelet can
// register with any subnet, but the API server sets the time and lets neither change.
func (r roster) rightful(own place) (peers []peer) {
	taken := map[asset]bool{}
	for _, name := range slices.SortedFunc(maps.Keys(r.peers), func(a, b string) int {
		return cmp.Or(cmp.Compare(r.peers[a].Created, r.peers[b].Created), cmp.Compare(a, b))
	}) {
		p := r.peers[name]
		if !own.admits(p) || slices.ContainsFunc(p.assets(), func(a asset) bool { return taken[a] }) {
			continue
		}
		for _, a := range p.assets() {
			taken[a] = true
		}
		peers = append(peers, p)
	}
	return peers
}

// place is this node's in the pod network.
type place struct {
	Member
	ranges []netip.Prefix
}

// admits wants shares of the same size as this node's, so that two are either the same or apart.
func (own place) admits(p peer) bool {
	mine, theirs := own.subnets(), p.subnets()
	if len(theirs) == 0 || len(theirs) > min(len(mine), len(own.ranges)) {
		return false
	}
	for i, s := range theirs {
		if s == mine[i] || s != s.Masked() || s.Bits() != mine[i].Bits() || !own.ranges[i].Contains(s.Addr()) {
			return false
		}
	}
	return true
}
