package netpol

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/internal/cni"
)

// ResultsDir is where the container runtime keeps each pod's network.
const ResultsDir = cni.ResultsDir

// Linux is the Machine that this program runs on.
type Linux struct {
	// Results is ResultsDir.
	Results string
}

func (l Linux) ports() (ports, error) {
	// These before the links, so that no two that have had one address can both seem alive.
	results, err := cni.Read(l.Results)
	if err != nil {
		return ports{}, err
	}
	links, err := netlink.LinkList()
	if err != nil {
		return ports{}, fmt.Errorf("listing links: %w", err)
	}
	ours := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().Name == bridge })
	veths := map[string]bool{}
	for _, link := range links {
		if a := link.Attrs(); a.MasterIndex != 0 {
			veths[a.Name] = ours >= 0 && a.MasterIndex == links[ours].Attrs().Index
		}
	}
	return portsOf(results, veths), nil
}

func (l Linux) follow(ctx context.Context, changed func()) error {
	return cni.Follow(ctx, l.Results, changed)
}

func (Linux) chains(ctx context.Context) (ruleset, error) {
	found := ruleset{}
	for _, family := range tableFamilies {
		text, err := host.Command{Args: []string{"nft", "--json", "list", "chains", family}}.Output(ctx)
		if err != nil {
			return nil, err
		}
		var listed struct {
			Nftables []struct{ Chain struct{ Table, Name string } }
		}
		if err := json.Unmarshal(text, &listed); err != nil {
			return nil, fmt.Errorf("reading nft's list of chains: %w", err)
		}
		for _, item := range listed.Nftables {
			if item.Chain.Table == table {
				found[chainID{family, item.Chain.Name}] = unread
			}
		}
	}
	return found, nil
}

func (Linux) nft(ctx context.Context, script string) error { return host.Nft(ctx, script) }

// flowsOf matches connections from or, after translation, to any of the addresses.
type flowsOf []netip.Addr

func (f flowsOf) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return slices.ContainsFunc(f, func(a netip.Addr) bool {
		ip := net.IP(a.AsSlice())
		return ip.Equal(flow.Forward.SrcIP) || ip.Equal(flow.Reverse.SrcIP)
	})
}

func (Linux) forget(addresses []netip.Addr) error {
	for family, is := range map[netlink.InetFamily]func(netip.Addr) bool{unix.AF_INET: netip.Addr.Is4, unix.AF_INET6: netip.Addr.Is6} {
		if !slices.ContainsFunc(addresses, is) {
			continue
		}
		if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, flowsOf(addresses)); err != nil {
			return fmt.Errorf("dropping the connections of earlier pods at %v: %w", addresses, err)
		}
	}
	return nil
}

func (Linux) filtersBridges(ipv6 bool) error {
	settings := []string{"bridge-nf-call-iptables"}
	if ipv6 {
		settings = append(settings, "bridge-nf-call-ip6tables")
	}
	for _, name := range settings {
		if value, _ := os.ReadFile("/proc/sys/net/bridge/" + name); !bytes.HasPrefix(value, []byte("1")) {
			return fmt.Errorf("no policy holds between pods on this node, which needs the module br_netfilter and net.bridge.%s = 1", name)
		}
	}
	return nil
}
