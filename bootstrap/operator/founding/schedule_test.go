package founding

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

var seeds = flag.Int("seeds", 1000, "how many schedules to try")

// world has control planes at fixed addresses, and runs of kiln up from two state folders. Each
// step is one message or one write, so that any other may come between two.
type world struct {
	random  *rand.Rand
	goal    Goal
	planes  []protocol.Hello
	off     []bool
	disks   int
	folders [2]protocol.Founding
	used    [2]bool
	runs    [3]run
	// worked holds the foundings that more than half of their seats have ever had at once.
	worked map[string]bool
}

type run struct {
	seen   *Sightings
	known  protocol.Founding
	chosen protocol.Founding
	noted  bool
	done   bool
	err    error
}

func (w *world) freshDisk(at int) {
	w.disks++
	w.planes[at] = protocol.Hello{Key: fmt.Sprintf("%x-%d", w.random.Uint32(), w.disks), Address: netip.AddrFrom4([4]byte{192, 0, 2, byte(at)})}
}

func (w *world) works(f protocol.Founding) bool {
	holders := slices.DeleteFunc(slices.Clone(w.planes), func(h protocol.Hello) bool { return h.Founding.ID() != f.ID() })
	return f.ID() != "" && len(holders) > len(f.Seats)/2
}

func (w *world) step(which int) {
	r, folder, at := &w.runs[which], &w.folders[which%2], w.random.IntN(len(w.planes))
	switch {
	case r.seen == nil:
		*r = run{seen: new(Sightings), known: *folder}
	case r.done, r.err != nil:
	case r.chosen.ID() == "":
		if !w.off[at] {
			r.seen.Add(time.Time{}, w.planes[at])
		}
		w.used[which%2] = w.used[which%2] || r.seen.Keyed()
		var choice Choice
		choice, r.err = w.goal.Choose(r.seen, w.used[which%2] || r.known.ID() != "", r.known)
		r.chosen, r.done = choice.Founding, choice.Done
	case !r.noted:
		if folder.ID() == r.known.ID() {
			*folder = r.chosen
		}
		if r.known, r.noted = *folder, folder.ID() == r.chosen.ID(); !r.noted {
			r.chosen = protocol.Founding{}
		}
	default:
		if h := &w.planes[at]; !w.off[at] && h.Takes(r.chosen, false) {
			if h.Keyed, h.Founding = true, r.chosen; w.works(r.chosen) {
				w.worked[r.chosen.ID()] = true
			}
			if answerArrives := w.random.IntN(2) == 0; answerArrives {
				r.seen.Add(time.Time{}, *h)
			}
		}
		if w.random.IntN(3) == 0 {
			r.chosen, r.noted = protocol.Founding{}, false
		}
	}
}

// settle has every run start again, with all machines on.
func (w *world) settle() {
	clear(w.off)
	clear(w.runs[:])
	for range 250 {
		w.step(w.random.IntN(len(w.runs)))
	}
}

func TestSchedules(t *testing.T) {
	for seed := range uint64(*seeds) {
		planes := []int{1, 2, 3, 3, 3, 5}[seed%6]
		w := &world{
			random: rand.New(rand.NewPCG(seed, 0)), goal: Goal{Planes: planes},
			planes: make([]protocol.Hello, planes), off: make([]bool, planes), worked: map[string]bool{},
		}
		for at := range planes {
			w.freshDisk(at)
		}
		// Fewer than half may be lost for good, at any moment.
		for losses, steps := (planes-1)/2, w.random.IntN(150); steps > 0; steps-- {
			switch at, event := w.random.IntN(planes), w.random.IntN(30); {
			case event == 0:
				w.runs[w.random.IntN(len(w.runs))] = run{}
			case event == 1:
				w.off[at] = !w.off[at]
			case event == 2 && losses > 0:
				losses--
				w.freshDisk(at)
			default:
				w.step(w.random.IntN(len(w.runs)))
			}
		}
		w.settle()
		if len(w.worked) != 1 {
			t.Fatalf("seed %d: %d stores have worked: %+v", seed, len(w.worked), w.planes)
		}

		for at := range planes {
			w.freshDisk(at)
		}
		w.settle()
		if slices.ContainsFunc(w.planes, func(h protocol.Hello) bool { return h.Keyed }) || w.runs[0].err == nil || w.runs[1].err == nil {
			t.Fatalf("seed %d: used keys were not refused to fresh machines: %+v", seed, w.planes)
		}
	}
}
