package host

import (
	"net"
	"testing"

	"github.com/vishvananda/netlink"
)

func TestOnlyACardThatCouldWinIsAwaited(t *testing.T) {
	const cabled, dhcp = net.FlagUp | net.FlagRunning, 1024
	for name, c := range map[string]struct {
		card         string
		flags        net.Flags
		metric       int
		listed, want bool
	}{
		"it sorts first":                  {card: "ens3", flags: cabled, metric: dhcp, want: true},
		"it has no cable":                 {card: "ens3", flags: net.FlagUp, metric: dhcp},
		"it sorts last":                   {card: "ens11", flags: cabled, metric: dhcp},
		"the platform lists it":           {card: "eth0", flags: cabled, metric: 1001, listed: true, want: true},
		"the platform's first has leased": {card: "ens3", flags: cabled, metric: 1000, listed: true},
		"the route is static":             {card: "ens3", flags: cabled},
	} {
		if got := outranks(&netlink.LinkAttrs{Name: c.card, Flags: c.flags}, c.listed, "ens10", c.metric); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
