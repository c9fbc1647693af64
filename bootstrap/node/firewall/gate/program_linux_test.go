package gate

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

// frame opens a connection. Its IP header begins at 14.
func frame(from, to string) []byte {
	source, target := netip.MustParseAddr(from), netip.MustParseAddrPort(to)
	header := []byte{0x08, 0x00, 0x45, 0, 0, 40, 0, 0, 0x40, 0, 64, 6, 0, 0}
	if source.Is6() {
		header = []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, 20, 6, 64}
	}
	tcp := make([]byte, 20)
	binary.BigEndian.PutUint16(tcp[2:], target.Port())
	tcp[12], tcp[13] = 0x50, 0x02
	return slices.Concat(make([]byte, 12), header, source.AsSlice(), target.Addr().AsSlice(), tcp)
}

func with(frame []byte, offset int, value byte) []byte {
	frame[14+offset] = value
	return frame
}

// The kernel runs the program on each frame, and sends none.
func TestVerdicts(t *testing.T) {
	need.Root(t)
	g := Gate{Closed: []Target{{netip.MustParseAddr("192.0.2.200"), 2379, 2380}, {netip.MustParseAddr("2001:db8::200"), 80, 80}}}
	for i := range byte(250) {
		g.Exempt = append(g.Exempt, netip.AddrFrom4([4]byte{10, 0, 1, i}), netip.AddrFrom16([16]byte{0xfd, 1, 15: i}))
	}
	p := must.Get(g.load())
	defer p.Close()
	verdict := func(frame []byte, cameFrom uint32) int32 {
		return int32(must.Get(p.Run(&ebpf.RunOptions{Data: frame, Context: [48]uint32{cameFromField / 4: cameFrom}})))
	}
	const pod, pod6, closed, closed6, open, open6 = "10.0.0.2", "fd00::2", "192.0.2.200:2379", "[2001:db8::200]:80", "192.0.2.200:53", "[2001:db8::200]:53"
	for name, c := range map[string]struct {
		frame []byte
		want  int32
	}{
		"the first port":        {frame(pod, closed), drop},
		"the last port":         {frame(pod, "192.0.2.200:2380"), drop},
		"the port before":       {frame(pod, "192.0.2.200:2378"), next},
		"the port after":        {frame(pod, "192.0.2.200:2381"), next},
		"another address":       {frame(pod, "192.0.2.201:2379"), next},
		"an exempt pod":         {frame("10.0.1.249", closed), next},
		"an answer":             {with(frame(pod, closed), 33, 0x12), next},
		"with ECN":              {with(frame(pod, closed), 33, 0xc2), drop},
		"UDP":                   {with(frame(pod, closed), 9, 17), next},
		"IP options":            {with(slices.Insert(frame(pod, closed), 34, 1, 1, 1, 1), 0, 0x46), drop},
		"a first fragment":      {with(frame(pod, open), 6, 0x20), drop},
		"a later fragment":      {with(frame(pod, open), 7, 1), drop},
		"a fragment elsewhere":  {with(frame(pod, "192.0.2.201:53"), 7, 1), next},
		"half a header":         {frame(pod, open)[:42], drop},
		"ARP":                   {with(frame(pod, closed), -1, 0x06), next},
		"IPv6":                  {frame(pod6, closed6), drop},
		"IPv6, another port":    {frame(pod6, open6), next},
		"IPv6, another address": {frame(pod6, "[2001:db8::201]:80"), next},
		"IPv6, an exempt pod":   {frame("fd01::f9", closed6), next},
		"IPv6, UDP":             {with(frame(pod6, closed6), 6, 17), next},
		"IPv6, ICMP":            {with(frame(pod6, closed6), 6, 58), next},
		"IPv6, an extension":    {with(frame(pod6, open6), 6, 60), drop},
	} {
		if got, own := verdict(c.frame, 1), verdict(c.frame, 0); got != c.want || own != next {
			t.Errorf("%s: %d, want %d; from the machine itself: %d", name, got, c.want, own)
		}
	}
}
