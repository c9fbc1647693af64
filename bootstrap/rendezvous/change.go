package rendezvous

import (
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

func (c operatorCall) change(r protocol.ChangeRequest) (p protocol.ChangePlan, err error) {
	err = c.do(func(s *formation.State, now time.Time) (err error) {
		p, err = s.Change(now, r)
		return err
	})
	if err == nil && !r.DryRun {
		c.record("applied", "", "%s", strings.Join(p.Changed, ","))
	}
	return p, err
}

// tidyParts bounds what a node can have stored.
func tidyParts(parts protocol.Parts) protocol.Parts {
	const most, longest = 32, 64
	if len(parts) == 0 || len(parts) > most {
		return nil
	}
	for name, digest := range parts {
		if len(name) > longest || len(digest) > longest {
			delete(parts, name)
		}
	}
	return parts
}

func tidyApplyReport(t protocol.ApplyReport) protocol.ApplyReport {
	t.Doing, t.Failure, t.Shared = line(t.Doing, maxWord), line(t.Failure, maxError), tidyParts(t.Shared)
	return t
}
