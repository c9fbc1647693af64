//go:build e2e

// Package page tests kiln status, and the status page in Chromium, with simulated machines. Its screenshots go to out/page.
package page

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	names   = `[...document.querySelectorAll("#nodes .name b")].map(e => e.textContent).join(" ")`
	focused = `document.activeElement.innerText`
	// A phone would widen the window for a page that does not fit.
	widths = `[innerWidth, document.documentElement.scrollWidth]`
)

func called(name string) protocol.Enrolment { return protocol.Enrolment{Hostname: name} }

func markup(place string) string {
	return `</td><marquee>` + place + `</marquee><img src=x onerror="document.title='ran'"><script>document.title='ran'</script>`
}

func TestAClusterForms(t *testing.T) {
	t.Parallel()
	s, b := newSite(t, 3, "20s", "{control-plane: {count: 3}, worker: {count: 6}}"), newBrowser(t)
	link, interrupt := s.relay()
	b.open(link)
	b.shows("main", "0 of 9 ready", "No machine has enrolled yet")
	b.is("location.hash + document.cookie", "")
	b.screenshot("empty")

	var nodes []*node
	for _, name := range []string{"cp-1", "cp-2", "worker-1", "worker-2", "worker-3", "worker-10"} {
		role := map[bool]string{true: "control-plane", false: "worker"}[strings.HasPrefix(name, "cp")]
		nodes = append(nodes, s.boot(role, called(name), "kiln-boot[212]: preparing\n"+markup("log")+"\nthe last line\n"))
		nodes[len(nodes)-1].say(protocol.Report{Phase: protocol.PhasePreparing, Detail: "importing images"})
	}
	b.is(names, "cp-1 cp-2 worker-1 worker-2 worker-3 worker-10")
	nodes[0].join(protocol.PhaseInit, true)
	for _, n := range nodes[1:] {
		n.say(protocol.Report{Phase: protocol.PhaseWaiting})
	}
	b.shows("#health", "running")
	nodes[1].join(protocol.PhaseJoining, true)
	nodes[2].join(protocol.PhaseJoining, false)
	nodes[3].join(protocol.PhaseJoining, false)
	nodes[3].stop()
	nodes[4].say(protocol.Report{Phase: protocol.PhaseJoining, Detail: "preflight", Error: "joining: kubeadm: [ERROR Port-10250]: Port 10250 is in use"})
	nodes[5].say(protocol.Report{Phase: protocol.PhaseJoining, Detail: "kubelet-start"})
	b.shows("#roles", "2 ready, 1 not enrolled", "1 ready, 1 starting, 1 failing, 1 silent, 2 not enrolled")
	year := time.Now().AddDate(1, 0, 0)
	nodes[0].say(protocol.Report{Phase: protocol.PhaseReady, Serving: true, Certificates: []protocol.Certificate{{Name: "apiserver", Expires: year}}})
	b.shows("#certificates", "kubernetes-ca", fmt.Sprintf("%d\napiserver of cp-1", year.Year()))
	b.shows("#facts", s.Manifest.Image.Kubernetes+" (6)", "cp-1")

	// The keyboard alone finds a node, opens it and fetches its log, and updates leave all that as it is.
	b.press("/", "1", "0", "2", "5", "0")
	b.is(names, "worker-3")
	b.press(slices.Repeat([]string{"Tab"}, 7)...)
	b.press("Enter", "Tab")
	b.is(focused, "Fetch the log")
	b.is(`[...document.querySelectorAll("[open] tbody .swatch")].map(e => e.textContent)`, "enrolled,preparing,waiting,joining")
	b.press("Enter")
	b.shows("pre", markup("log"))
	nodes[4].say(protocol.Report{Phase: protocol.PhaseJoining, Detail: "preflight again", Error: "joining: kubeadm: [ERROR Port-10250]: Port 10250 is in use"})
	b.shows("[open]", "preflight again", "the last line")
	b.is(focused, "Fetch the log")
	b.press("/", "Escape")
	b.shows("#range", "1–6 of 6")
	b.screenshot("light")
	b.screen(360, 740, "dark")
	b.is(widths, "360,360")
	b.screenshot("phone")
	b.screen(1280, 900, "dark")

	// Whatever a machine says stays text.
	hostile := s.boot("worker", protocol.Enrolment{Hostname: "worker-4", Kubernetes: markup("version")}, "")
	hostile.say(protocol.Report{
		Phase: `"><marquee>phase`, Detail: markup("detail"), Error: markup("error") + strings.Repeat("x", 1500),
		Certificates: []protocol.Certificate{{Name: "<marquee>certificate", Expires: time.Now().Add(-time.Hour)}},
	})
	if _, err := s.enrol("worker", protocol.Enrolment{Name: markup("name")}); protocol.CodeOf(err) != protocol.CodeRefused {
		t.Errorf("a name with markup: %v", err)
	}
	b.shows("#range", "of 7")
	b.click("#nodes details:nth-child(6) summary")
	b.shows("main", markup("name"), markup("version"), markup("detail"), markup("error"), `"><marquee>phase`)
	b.shows("#certificates, .certificates", ", ended\n<marquee>certificate of worker-4", "Certificates end\n<marquee>certificate")
	b.is(`[document.querySelectorAll("main :is(marquee, img, script)").length, document.title.startsWith("harbour: running, ")]`, "0,true")
	b.shows("#applicants", "refused", "for ")
	b.shows("#health", "1 not admitted")
	b.screenshot("markup")
	b.screen(360, 740, "light")
	b.is(widths, "360,360")
	b.screen(1280, 900, "light")

	// The page outlives the leader, with its login and the timelines.
	leader := slices.IndexFunc([]string{"member-0", "member-1", "member-2"}, func(dir string) bool {
		audit, _ := os.ReadFile(s.Path(dir, "audit.log"))
		return strings.Contains(string(audit), `"worker-4"`)
	})
	harness.Must(t, s.Members[leader].Process.Kill())
	nodes[5].join(protocol.PhaseJoining, false)
	b.reload()
	b.shows("#nodes details:last-child", "worker-10", "ready in ")
	b.is(`document.querySelector("#nodes details:last-child .bar").children.length`, "5")

	harness.Must(t, interrupt())
	b.shows("#trouble", "out of date", "kiln page does not answer")
	b.screenshot("stale")
}

func TestLogin(t *testing.T) {
	t.Parallel()
	s, b := newSite(t, 1, "2m", "{}"), newBrowser(t)
	s.boot("control-plane", called("cp-1"), "")
	r := s.Try("page", "--direct")
	harness.Must(t, r.Err)
	link := strings.TrimSpace(r.Stdout)
	pinned, err := pki.Pinned(s.State.Pin(), nil)
	harness.Must(t, err)
	conn, err := tls.Dial("tcp", strings.TrimPrefix(s.Manifest.Rendezvous.URLs[0], "https://"), pinned)
	harness.Must(t, err)
	defer conn.Close()
	if want := fmt.Sprintf("%x", sha256.Sum256(conn.ConnectionState().PeerCertificates[0].Raw)); !strings.Contains(r.Stderr, want) {
		t.Errorf("the fingerprint %s is not in\n%s", want, r.Stderr)
	}
	b.call("Security.setIgnoreCertificateErrors", object{"ignore": true})
	locked := func(why string) {
		t.Helper()
		b.shows("#locked", why, "kiln page")
		b.is(`/harbour|cp-1/.test(document.documentElement.textContent)`, "false")
	}

	b.open(s.Manifest.Rendezvous.URLs[0] + "/page/")
	locked("Log in")
	b.open(link)
	b.is(names, "cp-1")
	b.provoked = "requires 'TrustedHTML' assignment"
	b.await(`document.body.innerHTML = "<i>"`, func(got string) bool { return strings.Contains(got, "TrustedHTML") }, "a refusal")
	b.click("#leave")
	locked("You have logged out.")
	b.open(link)
	locked("This link has been used")
	b.screenshot("locked")

	s.Run("state", "export", "--as", "operator", "--name", "ann", "-o", "ann.json")
	s.Run("state", "import", "--state", "ann", "ann.json")
	link, _ = s.relay("--state", "ann")
	b.open(link)
	b.shows("footer", "as ann")
	s.Run("credential", "revoke", "--operator", "ann", "--yes")
	locked("The operator ann was revoked")

	if r := s.Try("page", "--life", "1000h"); r.Code != 2 || !strings.Contains(r.Stderr, "720h") {
		t.Errorf("a login that is too long: %v", r.Err)
	}
}

func TestFiveThousandNodes(t *testing.T) {
	s := newSite(t, 1, "2m", "{control-plane: {count: 1}, worker: {count: 4950}, gpu: {count: 49, runs: [worker]}}")
	s.boot("control-plane", called("cp-1"), "").join(protocol.PhaseInit, true)
	var crowd errgroup.Group
	crowd.SetLimit(64)
	for i := 2; i <= 4999; i++ {
		crowd.Go(func() error {
			role := map[bool]string{true: "gpu", false: "worker"}[i%100 == 0]
			_, err := s.enrol(role, called(fmt.Sprint("node-", i)))
			return err
		})
	}
	harness.Must(t, crowd.Wait())
	odd := s.boot("worker", called("node-5000"), "")
	odd.say(protocol.Report{Phase: protocol.PhasePreparing, Error: "importing images: no space left on device"})

	b := newBrowser(t)
	link, _ := s.relay()
	timed := func(what string, act func(), selector, text string) {
		t.Helper()
		start := time.Now()
		act()
		b.shows(selector, text)
		t.Logf("%s: %s", what, time.Since(start).Round(time.Millisecond))
	}
	timed("opening", func() { b.open(link) }, "#range", "1–50 of 5,000")
	b.screenshot("light")
	timed("the next page", func() { b.click("#next") }, "#nodes details:first-child", "node-51")
	timed("the last page", func() { b.click("#last") }, "#range", "4,951–5,000 of 5,000")
	b.reload()
	b.shows("#range", "4,951–5,000 of 5,000")
	timed("a filter", func() { b.click("#states [value=failing]") }, "#range", "1–1 of 1")
	b.shows("#nodes", "node-5000", "no space left")
	timed("a change", func() { odd.say(protocol.Report{Phase: protocol.PhaseWaiting}) }, "#range", "No node matches")
	b.click(`#states [value=""]`)
	b.press("/", "Tab", "g")
	b.shows("#range", "1–49 of 49")
	timed("a search", func() { b.press("/", "e", "-", "4", "2") }, "#range", "1–1 of 1")
	b.is(names, "node-4200")
	b.is("location.search", "?search=e-42&role=gpu")

	// Neither an answer nor the document grows with the cluster.
	b.press("Escape", "Tab", "a")
	b.shows("#range", "1–50 of 5,000")
	const largest = `Math.max(...performance.getEntriesByType("resource").map(r => r.decodedBodySize))`
	t.Logf("the largest answer: %s bytes", b.eval(largest))
	b.is(largest+` < 64000 && document.querySelectorAll("*").length < 3000`, "true")
}
