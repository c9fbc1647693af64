package vitals

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// machine is what a test says it is, under a Watcher on the fake clock.
type machine struct {
	t        *testing.T
	status   control.Status
	duties   Duties
	vitals   protocol.Vitals
	programs []health.Program
	state    error
}

func (m *machine) Look() (protocol.Vitals, error) { return m.vitals, nil }

func (m *machine) Programs(context.Context, []string) ([]health.Program, error) {
	return m.programs, nil
}

func (m *machine) LastError(context.Context, health.Program) string { return "boom" }

func watch(t *testing.T, test func(*machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{t: t, vitals: protocol.Vitals{Clock: protocol.ClockTimeServer}}
		go Watcher{Status: &m.status, Machine: m, Duties: func() Duties { return m.duties }, TryState: func() error { return m.state }}.Run(t.Context())
		synctest.Wait()
		test(m)
	})
}

// says lets time pass, and wants those problems and no others.
func (m *machine) says(after time.Duration, want ...string) {
	m.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	var got []string
	for _, p := range m.status.Report.Get().Problems {
		if got = append(got, map[bool]string{true: "notice: "}[p.Notice]+map[bool]string{true: "unready: "}[p.Unready]+p.Message); p.Remedy == "" {
			m.t.Errorf("%q has no remedy", p.Message)
		}
	}
	if !slices.Equal(got, want) {
		m.t.Errorf("it says %q, want %q", got, want)
	}
}

func (m *machine) runs(p health.Program) { m.programs = []health.Program{p} }

func TestADiskFillsAndEmpties(t *testing.T) {
	watch(t, func(m *machine) {
		fill := func(used, inodes int) {
			m.vitals.Disks = []protocol.Disk{{Path: "/var", Bytes: 100 << 30, Used: used, InodesUsed: inodes}}
		}
		fill(84, 84)
		m.says(interval)
		fill(85, 0)
		m.says(interval, "the disk at /var is 85% full")
		fill(83, 0)
		m.says(interval, "the disk at /var is 83% full")
		fill(82, 0)
		m.says(interval)
		fill(10, 99)
		m.says(interval, "the disk at /var has used 99% of its inodes")

		m.vitals.Clock = protocol.ClockHost
		fill(95, 0)
		m.says(interval)
		fill(99, 0)
		m.says(interval, "the disk at /var is 99% full")
	})
}

func TestAStateThatTakesNoWrites(t *testing.T) {
	watch(t, func(m *machine) {
		for _, closed := range []error{syscall.EROFS, syscall.EIO} {
			m.state = fmt.Errorf("open: %w", closed)
			m.says(interval, "the disk at /var takes no writes: open: "+closed.Error())
		}
		m.state = syscall.ENOENT
		m.says(interval)
	})
}

func TestAClockThatNothingKeeps(t *testing.T) {
	watch(t, func(m *machine) {
		m.vitals.Clock = protocol.ClockHost
		m.says(time.Hour)
		m.vitals.Clock = protocol.ClockNone
		m.says(time.Minute)
		m.says(2*time.Minute, "notice: no time server keeps its clock, which may drift up to 10 s from the rendezvous'")
		m.duties.TimeServers = []string{"ntp.example.com"}
		m.says(interval)
		m.says(3*time.Minute, "nothing keeps its clock, since it gets no time from ntp.example.com")
		m.vitals.Clock = protocol.ClockTimeServer
		m.says(interval)
	})
}

func TestATimeServerThatIsLost(t *testing.T) {
	// timesyncd sets the bound to zero, and chrony to its distance from the source.
	for _, set := range []time.Duration{0, 3 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var b errorBound
			if b.isKept(16 * time.Second) {
				t.Error("it is kept before any answer")
			}
			for _, silence := range []time.Duration{2048 * time.Second, 4096 * time.Second, 10 * time.Hour, time.Minute} {
				for since := time.Duration(0); since < silence; since += interval {
					if kept := b.isKept(min(set+since/2000, 16*time.Second)); kept != (since < 70*time.Minute) {
						t.Fatalf("%s after an answer, kept is %t", since, kept)
					}
					time.Sleep(interval)
				}
			}
		})
	}
}

func TestUnitsThatFailOrStop(t *testing.T) {
	watch(t, func(m *machine) {
		m.runs(health.Program{Name: "iscsid.service", State: health.Failed, Exit: "exit status 1"})
		m.says(interval, "iscsid.service has failed: boom (exit status 1)")
		m.duties.Units = []string{"kubelet.service"}
		m.runs(health.Program{Name: "kubelet.service", State: health.Stopped})
		m.says(interval)
		m.says(interval, "unready: kubelet.service is stopped")
		m.runs(health.Program{Name: "kubelet.service", State: health.Masked})
		m.says(2*interval, "unready: kubelet.service is masked")
		m.runs(health.Program{Name: "kubelet.service", State: health.Running})
		m.says(interval)
	})
}

func TestAProgramThatKeepsCrashing(t *testing.T) {
	for life, mended := range map[time.Duration]time.Duration{interval: 15 * time.Second, 2 * time.Minute: 4 * time.Minute} {
		watch(t, func(m *machine) {
			const crashing = "a.service keeps crashing: boom"
			// Crashes from before the first look, or far apart, are history.
			p := health.Program{Name: "a.service", State: health.Running, Restarts: 40}
			for _, pause := range []time.Duration{time.Hour, time.Hour, time.Hour, time.Hour, life, life} {
				m.runs(p)
				m.says(pause)
				p.Restarts++
			}
			m.runs(p)
			m.says(mended, crashing)
			m.says(interval)
			p.Restarts++
			m.runs(p)
			m.says(interval, crashing)
			p.Restarts = 0
			m.runs(p)
			m.says(interval)
		})
	}
}

func TestTheAgentNamesItsOwnCrashes(t *testing.T) {
	watch(t, func(m *machine) {
		m.runs(health.Program{Name: ownUnit, State: health.Running, Restarts: manyCrashes})
		m.says(interval, "kiln-boot.service keeps crashing: boom")
		m.says(leastSteady)
	})
}

func TestAStaticPodThatIsBackingOff(t *testing.T) {
	watch(t, func(m *machine) {
		m.runs(health.Program{Name: "etcd-cp1/etcd", Container: "c", State: health.Ended, Restarts: 9})
		m.says(backingOff)
		m.says(interval, "the static pod's container etcd keeps crashing: boom")
		m.programs = nil
		m.says(interval)
	})
}

func TestAnAddonMayCrashAFewTimes(t *testing.T) {
	watch(t, func(m *machine) {
		const crashing = "the system pod kube-proxy-x keeps crashing: boom"
		p := health.Program{Name: "kube-proxy-x/kube-proxy", Container: "c", Addon: true, Restarts: 6}
		is := func(state string, lasts time.Duration, want ...string) {
			t.Helper()
			p.State = state
			m.runs(p)
			for range lasts / interval {
				m.says(interval, want...)
			}
			p.Restarts++
		}
		for range 2 {
			for _, backOff := range []int{5, 10, 20, 40} {
				is(health.Ended, time.Duration(backOff)*time.Second)
			}
			is(health.Running, time.Hour)
		}
		is(health.Ended, settling)
		p.Restarts--
		is(health.Ended, 5*time.Minute, crashing)
		is(health.Running, leastSteady, crashing)
		m.says(interval)
	})
}

func TestWhatKeepsAnImageOnTrial(t *testing.T) {
	const uptime = time.Minute
	for unit, want := range map[health.Program]string{
		{State: health.Running}:                 "",
		{State: "exited", Began: uptime}:        "",
		{State: health.Stopped}:                 "",
		{State: health.Masked}:                  "",
		{State: health.Running, Restarts: 1}:    "",
		{State: health.Running, Began: uptime}:  "its units have only just started",
		{State: health.Stopped, Starting: true}: "a ran before the upgrade, and has yet to start",
		{State: health.Failed}:                  "a ran before the upgrade, and has failed: boom",

		{State: "auto-restart", Starting: true, Restarts: 1}:          "a ran before the upgrade, and crashes: boom",
		{State: health.Running, Restarts: 1, Began: 45 * time.Second}: "a ran before the upgrade, and crashes: boom",
	} {
		unit.Name = "a"
		if got := objection([]health.Program{unit}, uptime, func(health.Program) string { return "boom" }); got != want {
			t.Errorf("%+v: %q, want %q", unit, got, want)
		}
	}
}

const mountinfo = `20 1 253:0 / / ro,relatime - squashfs /dev/mapper/root ro
21 20 8:6 /home /home rw,noatime shared:2 - ext4 /dev/sda6 rw
22 20 8:6 /var /var rw,noatime shared:2 - ext4 /dev/sda6 rw
23 20 0:21 / /run rw - tmpfs tmpfs rw
24 20 0:22 / /dev rw - tmpfs tmpfs rw
25 22 8:16 / /var/my\040"disk" rw - xfs /dev/sdb rw
26 22 8:32 / /var/lib/kubelet/pods/1/volumes/data rw - ext4 /dev/sdc rw
27 22 0:50 / /var/share rw - nfs4 192.0.2.1:/ rw
28 22 8:48 / /var/archive ro - ext4 /dev/sdd ro
`

func TestOnlyTheMachinesOwnDisksCount(t *testing.T) {
	if got := fmt.Sprint(parseMounts(mountinfo)); got != `[{/var /dev/sda6 ext4 0 0 0} {/run tmpfs tmpfs 0 0 0} {/var/my "disk" /dev/sdb xfs 0 0 0}]` {
		t.Error(got)
	}
	if got := []int{percent(0, 0), percent(1, 999), percent(85, 15), percent(1, 0)}; !slices.Equal(got, []int{0, 1, 85, 100}) {
		t.Error(got)
	}
}

func FuzzParseMounts(f *testing.F) {
	f.Add(mountinfo)
	f.Fuzz(func(t *testing.T, text string) {
		if disks := parseMounts(text); len(disks) > strings.Count(text, " - ") {
			t.Errorf("%q has %v", text, disks)
		}
	})
}
