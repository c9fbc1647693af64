package rendezvous

import (
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

func (c nodeCall) addons(protocol.Empty) (a protocol.Addons, err error) {
	err = c.do(func(s *formation.State, now time.Time) (err error) {
		a, err = s.Addons(now, c.key)
		return err
	})
	return a, err
}
