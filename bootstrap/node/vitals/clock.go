package vitals

import (
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// firstSync is how long a time daemon gets for its first answer.
const firstSync = 2 * time.Minute

type clockWatch struct {
	adrift  time.Time
	servers []string
}

// problems has a notice for a site that names no time server, where the rendezvous still keeps
// the clock near enough for certificates, and a fault for one whose servers do not do their job.
func (c *clockWatch) problems(keeper protocol.ClockKeeper, servers []string) []protocol.Problem {
	if keeper != protocol.ClockNone || c.adrift.IsZero() || !slices.Equal(servers, c.servers) {
		c.adrift, c.servers = time.Now(), servers
	}
	switch {
	case time.Since(c.adrift) < firstSync:
		return nil
	case len(servers) == 0:
		return []protocol.Problem{{
			Kind: protocol.ProblemClock, Notice: true,
			Message: "no time server keeps its clock, which may drift up to 10 s from the rendezvous'",
			Remedy:  "set cluster.node.network.timeServers and run kiln apply, or offer a server by DHCP",
		}}
	}
	return []protocol.Problem{{
		Kind:    protocol.ProblemClock,
		Message: "nothing keeps its clock, since it gets no time from " + strings.Join(servers, ", "),
		Remedy:  "let it reach them at 123/udp, or correct network.timeServers and run kiln apply",
	}}
}
