package lab

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"

	"github.com/kiln/kiln/manifests"
)

// Places in the lab's /24.
const (
	virtualHost = 5
	firstHost   = 11
	// maxNodes leaves the top of the subnet free.
	maxNodes = 200
	// The load balancer has that top.
	firstService, lastService = firstHost + maxNodes, 254
)

// gateways begin with the range set aside for benchmarks, which no site should
// use, so that a lab with a way out hides no real machine.
var gateways = []string{"198.18.0.1/24", "192.168.249.1/24", "172.31.249.1/24", "10.255.249.1/24"}

func chooseGateway(n manifests.Network) (netip.Prefix, error) {
	for _, text := range gateways {
		if gateway := netip.MustParsePrefix(text); !gateway.Overlaps(n.Pods) && !gateway.Overlaps(n.Services) {
			return gateway, nil
		}
	}
	return netip.Prefix{}, manifests.Inputf("the pod and service ranges cover every subnet that the lab could use (%s); narrow one", list(gateways))
}

func (n Network) host(number int) netip.Addr {
	address := n.Gateway.Addr().As4()
	address[3] = byte(number)
	return netip.AddrFrom4(address)
}

// freePorts picks below the range that the kernel hands out by itself, so that
// a port is still free when a stopped rendezvous comes back to it.
func freePorts(count int) ([]netip.AddrPort, error) {
	var ports []netip.AddrPort
	for range 1000 {
		port := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 20000+rand.N[uint16](10000))
		l, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(port))
		if err != nil {
			continue
		}
		defer l.Close()
		if ports = append(ports, port); len(ports) == count {
			return ports, nil
		}
	}
	return nil, errors.New("found no free port on 127.0.0.1 between 20000 and 29999")
}
