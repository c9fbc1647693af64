package netpol

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// ResultsDir is where containerd's libcni keeps the result of each pod's network, which it writes before the pod's first container starts.
const ResultsDir = "/var/lib/cni/results"

// Linux is the Machine that this program runs on.
type Linux struct {
	// Results is ResultsDir.
	Results string
}

func (l Linux) ports() (ports, error) {
	// These before the links, so that no two that have had one address can both seem alive.
	files, err := os.ReadDir(l.Results)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return ports{}, err
	}
	var results [][]byte
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(l.Results, file.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return ports{}, err
		}
		results = append(results, text)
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
	if err := os.MkdirAll(l.Results, 0o700); err != nil {
		return err
	}
	results, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("inotify: %w", err)
	}
	files := os.NewFile(uintptr(results), "inotify")
	defer files.Close()
	if _, err := unix.InotifyAddWatch(results, l.Results, unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO|unix.IN_DELETE); err != nil {
		return fmt.Errorf("inotify on %s: %w", l.Results, err)
	}
	// Another bridge's port has no result here, and is closed until it is seen to be none of ours.
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("netlink: %w", err)
	}
	links := os.NewFile(uintptr(socket), "netlink")
	defer links.Close()
	if err := unix.Bind(socket, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		return fmt.Errorf("netlink: %w", err)
	}
	changed()

	readers, ctx := errgroup.WithContext(ctx)
	for _, events := range []*os.File{files, links} {
		defer context.AfterFunc(ctx, func() { events.Close() })()
		readers.Go(func() error {
			for buffer := make([]byte, 4096); ; changed() {
				// What an event says does not matter, nor whether some were lost.
				if _, err := events.Read(buffer); err != nil && !errors.Is(err, unix.ENOBUFS) {
					return err
				}
				if _, err := os.Stat(l.Results); err != nil {
					return err
				}
			}
		})
	}
	return readers.Wait()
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
