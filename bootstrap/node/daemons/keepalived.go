package daemons

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const faultFile = "/run/kiln/api-fault"

// Every member starts as a backup and none preempts, so the address moves only
// when its holder fails. Adverts to peers are unicast, which networks filter less.
const keepalivedConfig = `track_file api {
  file %s
}

vrrp_instance api {
  state BACKUP
  nopreempt
  interface %q
  virtual_router_id %d
  advert_int 1
%s  virtual_ipaddress {
    %s/32
  }
  track_file {
    api weight 0
  }
}
`

// Keepalived shares the virtual IP with the other control planes that have
// committed. link is the interface of this machine's address.
func Keepalived(o protocol.DesiredState, vip netip.Addr, link string) Daemon {
	var peers strings.Builder
	for _, cp := range o.ControlPlanes {
		if cp.Name != o.Machine.Name {
			fmt.Fprintf(&peers, "    %s\n", cp.Address)
		}
	}
	var unicast string
	if peers.Len() > 0 {
		unicast = fmt.Sprintf("  unicast_src_ip %s\n  unicast_peer {\n%s  }\n", o.Machine.IP, &peers)
	}
	// Two clusters on one subnet differ in their addresses' last byte.
	routerID := max(vip.As16()[15], 1)
	config := fmt.Appendf(nil, keepalivedConfig, faultFile, link, routerID, unicast, vip)
	return Daemon{"keepalived.service", "/run/kiln/keepalived.conf", config}
}

// TellKeepalived says whether this machine's API server is fit to hold the virtual IP.
func TellKeepalived(serving bool) error {
	fault := "1\n"
	if serving {
		fault = "0\n"
	}
	_, err := host.WriteFile(faultFile, []byte(fault), 0o644)
	return err
}
