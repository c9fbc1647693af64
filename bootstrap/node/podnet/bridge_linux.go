package podnet

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// sandboxes matches the network namespaces of containerd's pods.
const sandboxes = "/run/netns/cni-*"

// resizePods gives running pods the MTU that new ones get. A bridge drops in silence what is too long for a port.
func resizePods(namespaces string, mtu int) error {
	bridge, err := find(Bridge)
	if bridge == nil {
		return err
	}
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	ports := map[int]netlink.Link{}
	for _, link := range links {
		if a := link.Attrs(); a.MasterIndex == bridge.Attrs().Index && a.MTU != mtu && a.NetNsID >= 0 {
			ports[a.NetNsID] = link
		}
	}
	if len(ports) > 0 {
		paths, _ := filepath.Glob(namespaces)
		for _, path := range paths {
			// A pod may end meanwhile.
			if err := resizePod(path, ports, mtu); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.EINVAL) {
				return err
			}
		}
	}
	if bridge.Attrs().MTU == mtu {
		return nil
	}
	return netlink.LinkSetMTU(bridge, mtu)
}

// resizePod is given the ports by the ids of their pods' namespaces.
func resizePod(path string, ports map[int]netlink.Link, mtu int) error {
	ns, err := netns.GetFromPath(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	id, err := netlink.GetNetNsIdByFd(int(ns))
	if err != nil || ports[id] == nil {
		return err
	}
	inside, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()
	if err := inside.LinkSetMTU(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: ports[id].Attrs().ParentIndex}}, mtu); err != nil {
		return err
	}
	return netlink.LinkSetMTU(ports[id], mtu)
}
