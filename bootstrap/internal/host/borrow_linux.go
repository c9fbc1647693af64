package host

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/mdlayher/arp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func dialARP(own netip.Addr) (*arp.Client, net.Interface, error) {
	link, err := Interface(own)
	if err != nil {
		return nil, link, err
	}
	c, err := arp.Dial(&link)
	return c, link, err
}

// Holder returns the hardware address of the machine that has an address on the link of own, or "" if none answers.
func Holder(own, address netip.Addr) (string, error) {
	c, _, err := dialARP(own)
	if err != nil {
		return "", err
	}
	defer c.Close()
	for range 3 {
		if err := c.SetDeadline(time.Now().Add(150 * time.Millisecond)); err != nil {
			return "", err
		}
		if found, err := c.Resolve(address); !errors.Is(err, os.ErrDeadlineExceeded) {
			return found.String(), err
		}
	}
	return "", nil
}

// Borrow has an address on the link of own for a while, and tells the neighbours so.
func Borrow(ctx context.Context, own, address netip.Addr, span time.Duration) error {
	c, link, err := dialARP(own)
	if err != nil {
		return err
	}
	defer c.Close()
	// The kernel takes it away if this program dies, and with that scope it never passes for the machine's own.
	life := int(span.Seconds()) + 2
	borrowed := &netlink.Addr{IPNet: netlink.NewIPNet(address.AsSlice()), LinkIndex: link.Index, Scope: unix.RT_SCOPE_LINK, ValidLft: life, PreferedLft: life}
	if err := netlink.AddrReplace(nil, borrowed); err != nil {
		return err
	}
	everyone := net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	notice, err := arp.NewPacket(arp.OperationRequest, link.HardwareAddr, address, everyone, address)
	if err == nil {
		err = c.WriteTo(notice, everyone)
	}
	select {
	case <-ctx.Done():
	case <-time.After(span):
	}
	return errors.Join(err, netlink.AddrDel(nil, borrowed))
}
