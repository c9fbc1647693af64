package vitals

import (
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// firstSync is how long a time daemon gets for its first answer.
const firstSync = 2 * time.Minute

// longestSilence is more than two of timesyncd's longest polls, and four of chrony's.
const longestSilence = 70 * time.Minute

// errorBound follows the kernel's bound on the clock's error. A time daemon sets that with each answer, to a value of its
// own choosing. Otherwise it grows by a second in every 2000, and takes nine hours to reach what stands for no bound.
type errorBound struct {
	// origin is when it would have been zero, which only a daemon moves. moved is when one was last seen to.
	origin, moved time.Time
}

func (b *errorBound) isKept(bound time.Duration) bool {
	const unbounded, growth, jitter = 16 * time.Second, 2000, 10 * time.Second
	if bound >= unbounded {
		return false
	}
	now := time.Now()
	if origin := now.Add(-bound * growth); origin.Sub(b.origin).Abs() > jitter {
		b.origin, b.moved = origin, now
	}
	return now.Sub(b.moved) < longestSilence
}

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
