package revocation

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func randomList(r *rand.Rand, revision uint64) protocol.Revocations {
	list := protocol.Revocations{Revision: revision}
	hours := func() time.Time { return epoch.Add(time.Duration(r.IntN(4)) * time.Hour) }
	for range 4 {
		list = list.With(epoch, protocol.Revocation{Kind: protocol.RevokedUser, Name: string(rune('a' + r.IntN(3))), Serial: r.Uint64N(3), At: hours(), Later: r.IntN(2) == 0, Until: hours()})
	}
	return list
}

// Otherwise control planes would overwrite the ConfigMap in turn for ever.
func TestControlPlanesAgreeInWhateverOrderTheyHear(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		a, b, c := randomList(r, 1), randomList(r, 1), randomList(r, 2)
		one, other := a.Merge(epoch, b).Merge(epoch, c), c.Merge(epoch, b.Merge(epoch, a))
		if !reflect.DeepEqual(one, other) || !reflect.DeepEqual(one, one.Merge(epoch, a)) {
			t.Fatalf("%+v\n%+v", one, other)
		}
	}
}

func TestOnlyAControlPlanesListIsTaken(t *testing.T) {
	list := randomList(rand.New(rand.NewPCG(1, 2)), 7)
	data := must.Get(seal(list, []byte("key")))
	if got := open(data, []byte("key")); !reflect.DeepEqual(got, list) {
		t.Errorf("got %+v", got)
	}
	if open(data, []byte("another")).List != nil || open(nil, []byte("key")).List != nil {
		t.Error("an unsigned list was taken")
	}
}
