package formation

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// imageOf is an image whose root hash is its version of Kubernetes.
func imageOf(kubernetes, etcd string) *protocol.Image {
	return &protocol.Image{Digest: "sha256:" + kubernetes, Kubernetes: kubernetes, Etcd: etcd, Builds: []protocol.ImageBuild{{Arch: "amd64", RootHash: kubernetes, Size: 1 << 20}}}
}

func nextMinor(version string, by int) string {
	return fmt.Sprintf("1.%d.0", must.Get(strconv.Atoi(strings.Split(version, ".")[1]))+by)
}

func booted(kubernetes string) protocol.Booted {
	return protocol.Booted{Slots: protocol.Slots{Arch: "amd64", Size: 3 << 30, Running: kubernetes}, Kubernetes: kubernetes, Etcd: "3.7.0"}
}

// simSlots is what an upgrade changes on a machine, or about it in the cluster.
type simSlots struct {
	// running is empty for the manifest's image, and api while the API server is that image's.
	running, idle, api string
	// trial counts the acts until the machine keeps its image or goes back.
	trial int
	// doomed has the next trial fail.
	doomed   bool
	tried    uint64
	cordoned bool
}

// TestSchedulesWithUpgrades takes a cluster to the next minor version amid faults, while
// machines join, images fail their trial, and an operator cancels and resumes.
func TestSchedulesWithUpgrades(t *testing.T) {
	seen := map[string]int{}
	const lives = 50
	for seed := range uint64(lives) {
		w := newWorld(seed, false)
		w.thorough = seed == 0
		if err := w.judge(w.upgrade); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for kind := range w.happened {
			seen[kind]++
		}
	}
	t.Logf("schedules in which each thing happened amid faults: %v", seen)
	for _, kind := range []string{"upgraded", "upgrade-failed", "kubernetes", "cancelled", "write lost", "failover"} {
		if seen[kind] < lives/20 {
			t.Errorf("%q happened in only %d schedules", kind, seen[kind])
		}
	}
}

func (w *world) upgrade() {
	w.settleDown()
	w.machines = slices.DeleteFunc(w.machines, func(m *simMachine) bool { return w.state.roster.WithKey(m.key) == nil })
	w.upgrading = true
	image := imageOf(nextMinor(w.manifest.Image.Kubernetes, 1), "3.7.0")
	ask := func(r protocol.UpgradeRequest) {
		w.event(func() (_, _ func()) {
			_, _ = w.state.Upgrade(w.now, r) // A refusal is tried again.
			return nil, nil
		})
	}
	request := protocol.UpgradeRequest{Image: image, Batch: 2, PatienceSeconds: 60}
	w.machines[w.IntN(len(w.machines))].slots.doomed = true
	w.calm = false
	w.jam()
	for round, faults := 0, 1+w.IntN(5); round < 6; round++ {
		ask(request)
		if round < 3 {
			w.add("worker", fmt.Sprint("late-", round))
			if round == 2 {
				w.machines[len(w.machines)-1].slots.running = image.Kubernetes
			}
		}
		w.unrest(faults)
		if w.IntN(6) == 0 && w.state.upgrade.Status().UnderWay() {
			w.happened["cancelled"] = true
			ask(protocol.UpgradeRequest{Cancel: true})
		}
	}
	for range 500 {
		w.calmRound()
		if status := w.state.View().Status(); status.Rollout.State == protocol.RolloutDone && status.Ready == len(w.machines) && status.Rollout.Done == len(w.machines) {
			for _, m := range w.machines {
				if m.slots.running != image.Kubernetes || m.slots.cordoned || w.oracle.proxy != image.Kubernetes {
					fail("the upgrade is done, and %s is %+v, with kube-proxy %q", m.hostname, m.slots, w.oracle.proxy)
				}
			}
			return
		}
		ask(request)
	}
	fail("the upgrade did not end: %+v", w.state.View().Status())
}

func (m *simMachine) version() string {
	if m.slots.running == "" {
		return m.manifest.Image.Kubernetes
	}
	return m.slots.running
}

// upgradeWork is the part of a machine's work that upgrades add. It reports whether the machine has rebooted.
func (m *simMachine) upgradeWork() bool {
	if s := &m.slots; s.trial > 1 {
		s.trial--
	} else if s.trial == 1 && s.doomed {
		s.doomed = false
		m.reboot()
		return true
	} else if m.stage == member || m.role == "etcd" {
		s.trial = 0
	}
	if len(m.desired.UpgradeJobs) > 0 && m.fault != mute {
		// As kiln-boot does, it goes by a fresh desired state.
		m.send(func() (witness, _ func(), err error) {
			o, err := m.state.DesiredState(m.key)
			return func() { m.doUpgradeJobs(o.UpgradeJobs) }, nil, err
		})
	}
	u := m.desired.Upgrade
	if u == nil {
		return false
	}
	report, to := protocol.UpgradeReport{ID: u.ID, Name: m.desired.Machine.Name}, u.Image.Kubernetes
	switch {
	case m.version() == to:
	case u.Step == protocol.UpgradeStage:
		m.slots.idle = to
	case u.Step == protocol.UpgradeKubeadm:
		if m.checkGoingDown(to); m.role == "control-plane" {
			m.slots.api = to
		}
	case m.slots.tried == u.ID:
		report.Failure = "it went back"
	default:
		m.checkGoingDown(to)
		m.reboot()
		m.slots.tried, m.slots.trial, m.slots.running, m.slots.idle = u.ID, 3, to, m.version()
		m.checkSkew()
		return true
	}
	m.send(func() (_, _ func(), err error) { return nil, nil, m.state.Upgraded(m.now, m.key, report) })
	return false
}

// leaveTrial is what any restart does to an image that was not kept.
func (s *simSlots) leaveTrial() {
	if s.trial > 0 {
		s.running, s.idle, s.trial = s.idle, s.running, 0
	}
}

func (m *simMachine) doUpgradeJobs(jobs []protocol.UpgradeJob) {
	for _, job := range jobs {
		for _, other := range m.machines {
			n := m.state.roster.WithKey(other.key)
			switch {
			case n == nil, m.fault == failing:
			case job.Step == protocol.UpgradeAddons:
				m.oracle.proxy = m.version()
				if other.role == "control-plane" && other.slots.api != m.version() {
					fail("kube-proxy went to %s before the API server of %s", m.version(), other.hostname)
				}
			case n.Name == job.Name:
				other.slots.cordoned = job.Step == protocol.UpgradeDrain
			}
		}
		m.send(func() (_, _ func(), err error) {
			return nil, nil, m.state.Upgraded(m.now, m.key, protocol.UpgradeReport{ID: job.ID, Name: job.Name, Waiting: m.excuse()})
		})
	}
}

func (m *simMachine) checkGoingDown(to string) {
	if m.slots.idle != to || m.stage == member && !m.slots.cordoned {
		fail("%s goes down as %+v", m.hostname, m.slots)
	}
	workers := 0
	for _, other := range m.machines {
		switch away := other != m && other.slots.trial > 0; {
		case away && m.role != "worker" && other.role != "worker":
			fail("%s goes down while %s is on trial", m.hostname, other.hostname)
		case away:
			workers++
		}
	}
	if workers >= 2 {
		fail("%s makes more than a batch", m.hostname)
	}
}

// checkSkew is for a machine whose kubelet starts.
func (m *simMachine) checkSkew() {
	for _, other := range m.machines {
		plane := other.stage == member && other.role == string(manifests.ControlPlane)
		if plane && m.role != "etcd" && m.version() != m.manifest.Image.Kubernetes && other.slots.api != m.version() && (m.role == "worker" || other == m) {
			fail("the kubelet of %s is newer than the API server of %s", m.hostname, other.hostname)
		}
	}
}

// calmRound has every machine act once, with nothing lost.
func (w *world) calmRound() {
	w.calm = true
	w.pass(5 * time.Second)
	w.tick()
	for _, m := range w.machines {
		m.asleepUntil = time.Time{}
		m.act()
		for len(w.network)+len(w.unwritten) > 0 {
			w.deliver(0)
			w.write(len(w.unwritten))
		}
	}
}
