package formation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

const (
	schedules  = 10000
	chaosSteps = 160
)

var topologies = sync.OnceValue(func() []manifests.Manifest {
	return []manifests.Manifest{
		parse("roles: {control-plane: {count: 1}}"),
		parse("roles: {control-plane: {count: 3}}"),
		parse("roles: {control-plane: {count: 3}}\nnodes: {control-plane-0: {role: control-plane}}"),
		parse("roles: {control-plane: {count: 5}}"),
		parse("roles: {control-plane: {count: 2}, etcd: {count: 3}}"),
	}
})

func TestRandomSchedules(t *testing.T) {
	// With so small a heap the collector would take half of the time.
	defer debug.SetGCPercent(debug.SetGCPercent(1600))
	var next atomic.Uint64
	var workers sync.WaitGroup
	var mu sync.Mutex
	seen := map[string]int{}
	for range 2 {
		workers.Go(func() {
			for seed := next.Add(1); seed <= schedules && !t.Failed(); seed = next.Add(1) {
				w := newWorld(seed, false)
				if err := w.run(); err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
				mu.Lock()
				for kind := range w.happened {
					seen[kind]++
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	t.Logf("schedules in which each thing happened amid faults: %v", seen)
	// Schedules that never reach the hard cases would prove nothing.
	for _, kind := range []string{"lease-lost", "replaced", "pending", "refused", "stale commit", "write lost", "formed", "joined", "token"} {
		if seen[kind] < schedules/100 && !t.Failed() {
			t.Errorf("%q happened in only %d schedules", kind, seen[kind])
		}
	}
}

func TestSchedulesFailWithoutFencing(t *testing.T) {
	for seed := range uint64(schedules) {
		if err := newWorld(seed, true).run(); err != nil && strings.Contains(err.Error(), "two clusters") {
			t.Logf("seed %d: %v", seed, err)
			return
		}
	}
	t.Fatal("no schedule noticed that the fencing check is gone")
}

// world is a rendezvous, its store, some machines and the network between them.
type world struct {
	*rand.Rand
	manifest manifests.Manifest
	// unfenced worlds hand the lease to whoever commits, as a rendezvous that checked no fence would.
	unfenced bool
	// thorough worlds also check the wake-ups, which is slow.
	thorough  bool
	now       time.Time
	calm      bool
	upgrading bool

	state *State
	store map[string][]byte
	// unwritten are events that have run but are not durable.
	unwritten []outcome
	network   []func()
	machines  []*simMachine
	added     int
	oracle    oracle
	happened  map[string]bool
}

// outcome is an event's changes, what the oracle learns once they are durable, and its answer.
type outcome struct {
	journal.Changes
	witness, answer func()
}

type violation string

func fail(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

func newWorld(seed uint64, unfenced bool) *world {
	w := &world{
		Rand: rand.New(rand.NewPCG(seed, 0)), unfenced: unfenced, thorough: seed%100 == 0, now: epoch,
		happened: map[string]bool{}, oracle: oracle{holders: map[uint64]*simMachine{}, tokens: map[string]protocol.Token{}},
	}
	w.manifest = topologies()[w.IntN(len(topologies()))]
	w.store = must.Get(must.Get(New(w.manifest, 1, testLease)).Take()).Records
	w.load()
	// One control plane too many, and a worker that wants a control plane's name.
	for i := range w.manifest.Count(manifests.ControlPlane) + 1 {
		w.add("control-plane", fmt.Sprint("control-plane-", i))
	}
	for i := range w.manifest.Count(manifests.Etcd) {
		w.add("etcd", fmt.Sprint("etcd-", i))
	}
	w.add("worker", "localhost")
	if _, ok := w.manifest.Nodes["control-plane-0"]; ok {
		w.add("worker", "control-plane-0")
	}
	return w
}

func (w *world) add(role, hostname string) {
	w.added++
	i := w.added
	w.machines = append(w.machines, &simMachine{
		world: w, role: role, hostname: hostname, key: fmt.Sprintf("%010d", i), address: netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}),
	})
}

func (w *world) load() {
	w.state = must.Get(Load(w.now, w.store, testLease))
}

func (w *world) run() error {
	return w.judge(func() {
		// Some worlds are all but calm, so that they get far before something fails.
		w.unrest(2 + w.IntN(20))
		w.settleDown()
	})
}

func (w *world) judge(life func()) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("%s", p)
		default:
			panic(p)
		}
	}()
	life()
	return nil
}

func (w *world) unrest(faults int) {
	for range chaosSteps {
		m := w.machines[w.IntN(len(w.machines))]
		if w.IntN(100) >= faults {
			if m.act(); w.upgrading {
				w.tick() // Only that gives an upgrade's steps.
			}
			w.pass(time.Duration(w.IntN(1500)) * time.Millisecond)
			for range 5 {
				w.deliver(faults)
				w.write(w.IntN(len(w.unwritten) + 1))
			}
			continue
		}
		switch w.IntN(6) {
		case 0:
			m.reboot()
		case 1, 2:
			m.asleepUntil = w.now.Add(time.Duration(w.Int64N(int64(3 * testLease))))
		case 3:
			m.act()
			for range 3 {
				w.deliver(faults)
			}
			w.crash()
		case 4:
			w.pass(time.Duration(w.Int64N(int64(3 * testLease / 2))))
		case 5:
			w.tick()
		}
	}
}

func (w *world) tick() { w.event(func() (_, _ func()) { w.state.Tick(w.now); return nil, nil }) }

func (w *world) pass(d time.Duration) { w.now = w.now.Add(d) }

// deliver mostly takes the oldest message. Else it reorders, repeats or loses one.
func (w *world) deliver(faults int) {
	if len(w.network) == 0 {
		return
	}
	at, fault := 0, w.IntN(100) < faults
	if fault {
		at = w.IntN(len(w.network))
	}
	message := w.network[at]
	w.network[at] = w.network[0]
	w.network = w.network[1:]
	if fault && w.IntN(3) == 0 {
		w.network = append(w.network, message)
	}
	if !fault || w.IntN(3) != 0 {
		message()
	}
}

// crash keeps some of the writes under way, and none of their answers.
func (w *world) crash() {
	for i := range w.unwritten {
		w.unwritten[i].answer = nil
	}
	w.write(w.IntN(len(w.unwritten) + 1))
	if slices.ContainsFunc(w.unwritten, func(o outcome) bool { return len(o.Records) > 0 }) {
		w.happened["write lost"] = true
	}
	w.unwritten = nil
	w.load()
}

func (w *world) write(n int) {
	for _, o := range w.unwritten[:n] {
		maps.Copy(w.store, o.Records)
		for name, value := range o.Records {
			if value == nil {
				delete(w.store, name)
			}
		}
		for _, e := range o.Events {
			// A fault that lasts may be overcome only after the others have ended.
			if !w.calm || e.Kind == "failover" && slices.ContainsFunc(w.machines, func(m *simMachine) bool { return m.fault != sound }) {
				w.happened[e.Kind] = true
			}
		}
		if o.witness != nil {
			o.witness()
		}
		if o.answer != nil {
			w.network = append(w.network, o.answer)
		}
	}
	w.unwritten = w.unwritten[n:]
}

func (w *world) event(run func() (witness, answer func())) {
	var before []protocol.DesiredState
	if w.thorough {
		before = w.allDesired()
	}
	var o outcome
	o.witness, o.answer = run()
	o.Changes = must.Get(w.state.Take())
	w.unwritten = append(w.unwritten, o)
	w.checkLeases()
	if !w.thorough || o.WakeAll {
		return
	}
	for i, after := range w.allDesired() {
		if m := w.machines[i]; !reflect.DeepEqual(before[i], after) && !slices.Contains(o.Wake, m.key) {
			fail("%s was not woken when its desired state went from %+v to %+v", m.hostname, before[i], after)
		}
	}
}

func (w *world) allDesired() (all []protocol.DesiredState) {
	for _, m := range w.machines {
		o, _ := w.state.DesiredState(m.key)
		all = append(all, o)
	}
	return all
}

// settleDown ends all faults. The cluster must then become whole with no help.
func (w *world) settleDown() {
	for range 100 {
		w.calmRound()
		if w.whole() {
			return
		}
	}
	fail("the cluster did not become whole: %+v, with the tokens %v", w.state.View().Status(), w.oracle.tokens)
}

func (w *world) whole() bool {
	if w.state.View().Tasks()+len(w.state.roster.Select(isLeaving)) > 0 {
		return false
	}
	for _, token := range w.oracle.tokens {
		if token.Expires.After(w.now) {
			return false
		}
	}
	status := w.state.View().Status()
	return status.Change.Behind == 0 && status.Ready == w.manifest.Count(manifests.ControlPlane)+w.manifest.Count(manifests.Etcd)+1
}
