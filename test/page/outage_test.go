//go:build e2e

package page

import (
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous"
	"github.com/kiln/kiln/test/harness"
)

const (
	twoWorkers = "{control-plane: {count: 1}, worker: {count: 2}}"
	opened     = `[...document.querySelectorAll("[open] .name b")].map(e => e.textContent).join(" ")`
)

func TestTheRendezvousRestartsAndHangs(t *testing.T) {
	t.Parallel()
	s, b := newSite(t, 1, "2m", twoWorkers), newBrowser(t)
	nodes := s.form(2)
	link, _ := s.relay()
	b.open(link)
	b.shows("#total", "3 of 3")

	// What the viewer chooses is in the address.
	b.press("/", "w", "o", "r")
	b.is(names, "worker-1 worker-2")
	b.click("#nodes summary")
	b.click("#states [value=failing]")
	b.shows("#range", "No node matches")
	b.is("location.search", "?search=wor&state=failing&open=worker-1")
	b.is("history.back()", "undefined")
	b.is(opened, "worker-1")

	s.stop()
	nodes[2].stop()
	b.shows("#trouble", "out of date", "no member of the rendezvous answers", " old.")
	b.reload()
	b.shows("#trouble", "Waiting: no member of the rendezvous answers")
	b.screenshot("down")
	s.start("2m")
	b.is("document.title", "harbour: running, 1 unknown · Kiln")
	b.is(`[document.querySelector("#search").value, document.querySelector("#trouble").hidden, `+opened+`]`, "wor,true,worker-1")
	b.shows("#nodes details:last-child", "unknown for ", "has not reported")

	b.click("[open] button")
	b.shows("[open] .log", "the log of worker-1", "Fetched ")
	b.is(`document.querySelector("[open] .log .error")`, "null")
	nodes[1].say(protocol.Report{Phase: protocol.PhaseStarting, BootID: "another"})
	b.shows("[open] .log", "This log is of an earlier boot")
	b.screenshot("back")

	// The page's own count of seconds is judged, so that a slow machine fails nothing.
	b.is(`new MutationObserver(() => window.firstAge ||= document.querySelector("#age").textContent).observe(document.querySelector("#age"), {childList: true})`, "undefined")
	harness.Must(t, s.Members[0].Process.Signal(syscall.SIGSTOP))
	b.shows("#trouble", "out of date", "does not answer")
	b.await("firstAge", regexp.MustCompile(`^The data is 1?\ds old`).MatchString, "a few seconds")
	b.is("document.title", "harbour: out of date · Kiln")
	rows, age := b.eval(`document.querySelector("#nodes").innerText`), b.eval(`document.querySelector("#age").innerText`)
	b.await(`document.querySelector("#age").innerText`, func(got string) bool { return got != age }, "a greater age")
	if now := b.eval(`document.querySelector("#nodes").innerText`); now != rows {
		t.Errorf("the timers run: %q became %q", rows, now)
	}
	b.screenshot("hung")
	harness.Must(t, s.Members[0].Process.Signal(syscall.SIGCONT))
	b.shows("#live", "live")
}

func TestEachStateOfHealth(t *testing.T) {
	t.Parallel()
	s, b := newSite(t, 1, "2m", twoWorkers), newBrowser(t)
	link, _ := s.relay()
	b.open(link)
	health := func(name, advice string) {
		t.Helper()
		b.is(`document.querySelector("#health .badge").textContent`, name)
		b.shows("#advice, #problems", advice)
		b.await("document.title", func(got string) bool { return strings.HasPrefix(got, "harbour: "+name) }, name)
		b.screenshot(strings.ReplaceAll(name, " ", "-"))
	}
	health("forming", "Waiting")
	nodes := s.form(2)
	b.shows("#total", "3 of 3")
	health("running", "")
	backup, err := s.operator().Backup(t.Context(), protocol.BackupRequest{})
	harness.Must(t, err)

	full := s.ready(oldImage, true)
	full.Problems = []protocol.Problem{{Kind: protocol.ProblemEtcdAlarm, Message: "etcd has the alarm NOSPACE", Remedy: "delete objects, or raise the quota"}}
	nodes[0].say(full)
	health("read-only", "The cluster takes no writes")
	nodes[0].say(protocol.Report{Phase: protocol.PhaseNotReady, Detail: "its API server is not ready"})
	health("down", "No API server is ready")
	nodes[0].say(s.ready(oldImage, true))
	nodes[0].stop()
	nodes[2].stop()
	health("unknown", "have just stopped answering")
	s.restart("2m")
	health("unknown", "has just started")
	s.restart("8s")
	b.is("document.title", "harbour: quorum lost, 2 silent, 2 problems · Kiln")
	health("quorum lost", "a restore is needed")

	nodes[0].say(s.ready(oldImage, true))
	b.is("document.title", "harbour: running, 1 silent, 1 problem · Kiln")
	b.shows("#health", "1 silent")
	b.press(strings.Split("/silent", "")...)
	b.is(names, "worker-2")
	b.press("Escape")
	b.press(strings.Split("ready", "")...)
	b.is(names, "cp-1 worker-1")
	b.press("Escape")

	_, err = s.operator().Remove(t.Context(), protocol.RemoveRequest{All: true, Force: true})
	harness.Must(t, err)
	health("wiped", "Every machine was removed")

	s.stop()
	ring, err := keyring.Load(s.Path("member-0"), s.Manifest)
	harness.Must(t, err)
	plan, err := rendezvous.PlanRestore(time.Now(), backup.Records, &protocol.Restore{ID: "backup", Size: 4, Taken: time.Now()}, 1)
	harness.Must(t, err)
	_, err = plan.Write(ring, "backup", strings.NewReader("etcd"), time.Now())
	harness.Must(t, err)
	s.start("2m")
	health("restoring", "From the backup of")
}

func TestMachinesThatAreNotAdmitted(t *testing.T) {
	t.Parallel()
	s, b := newSite(t, 1, "2m", "{}"), newBrowser(t)
	s.form(0)
	s.Run("apply", "--set", "rendezvous.admission.approval=manual", "--set", "roles.worker.count=30", "--set", "roles.control-plane.count=1")
	for i := range 22 {
		name := map[bool]string{true: "cp-1", false: "worker-" + string(rune('a'+i))}[i == 0]
		if _, err := s.enrol("worker", protocol.Enrolment{Hostname: name}); err == nil {
			t.Fatalf("%s is admitted", name)
		}
	}
	s.callWithAnotherPin()
	link, _ := s.relay()
	b.open(link)
	b.shows("#applicants", "Not admitted (22)", "refused", "pending", "kiln node approve worker-b", "2 more")
	b.shows("#problems", "Machines of another CA are calling, from 127.0.0.1")
	b.is("document.title", "harbour: running, 22 not admitted, machines of another CA · Kiln")
	b.screenshot("light")
	b.screen(360, 740, "dark")
	b.is(widths, "360,360")
}
