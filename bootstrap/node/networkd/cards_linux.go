package networkd

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// These sort after the files of network.interfaces, and before cloud-init's and the image's rule for DHCP.
const (
	// laterCards matches every card but those that the machine has booted with.
	laterCards = "/run/systemd/network/09-kiln-later-cards.network"
	// podCards lists those that have come so, for the boots at which they are there already.
	podCards = folder + "/09-kiln-pod-cards.network"
)

type card struct{ name, mac string }

// LeaveLaterCards keeps DHCP off the cards that a pod network attaches, as Cilium and the VPC plugin do on AWS.
// The card with the node's address is never one of them.
func LeaveLaterCards(ctx context.Context, own netip.Addr) error {
	if !host.Exists(laterCards) {
		// A slow driver's card is not a later one. A container has no udev.
		_ = host.Run(ctx, "udevadm", "settle", "--timeout", "60")
	}
	links, errLinks := netlink.LinkList()
	ownLink, err := host.Interface(own)
	if err = cmp.Or(errLinks, err); err != nil {
		return err
	}
	var cards []card
	for _, link := range links {
		if a := link.Attrs(); link.Type() == "device" && a.EncapType == "ether" {
			cards = append(cards, card{a.Name, a.PermHWAddr.String()})
		}
	}
	changed, err := leaveCards(laterCards, podCards, cards, ownLink.Name)
	if !changed || err != nil {
		return err
	}
	return host.Run(ctx, "networkctl", "reload")
}

// leaveCards reports whether networkd has to read the files again.
func leaveCards(laterPath, podPath string, cards []card, own string) (changed bool, err error) {
	words := func(path string) []string {
		text, _ := os.ReadFile(path)
		return strings.FieldsFunc(string(text), func(r rune) bool { return strings.ContainsRune("=! \n", r) })
	}
	booted, known := words(laterPath), words(podPath)
	names, macs, kept := []string{own}, []string{}, []string{""}
	for _, c := range cards {
		if c.name != own && (slices.Contains(known, c.mac) || len(booted) > 0 && !slices.Contains(booted, c.name)) {
			macs = append(macs, c.mac)
		} else {
			names, kept = append(names, c.name), append(kept, c.mac)
		}
	}
	// Azure attaches a second card with the address of the first, which would then match too.
	macs = slices.DeleteFunc(macs, func(mac string) bool { return slices.Contains(kept, mac) })
	// A card that is gone for now keeps its place.
	if i := slices.Index(booted, "Name"); i >= 0 {
		names = append(names, booted[i+1:slices.Index(booted, "[Link]")]...)
	}
	unmanaged := section("Link", "Unmanaged", "yes")
	changed, err = writeUnit(laterPath, section("Match", "Type", "ether", "Kind", "!*", "Name", "!"+strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " ")), unmanaged)
	switch {
	case err != nil:
	case len(macs) > 0:
		_, err = writeUnit(podPath, section("Match", "PermanentMACAddress", strings.Join(macs, " ")), unmanaged)
	case len(known) > 0:
		err = host.Remove(podPath)
	}
	return changed, err
}
