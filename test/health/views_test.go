//go:build cluster

package health

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/operator/check"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/page"
	"github.com/kiln/kiln/test/harness"
)

// watched is a lab with all four views of its health: the status, the page, the metrics and the check.
type watched struct {
	*harness.Project
	t *testing.T

	metrics, relay, session string
}

// watch puts a rendezvous that serves metrics in the place of the lab's own, and logs in to its page.
func watch(t *testing.T, p *harness.Project) watched {
	w, l := watched{Project: p, t: t}, p.Lab()
	member, monitor := l.Rendezvous[0], harness.FreeAddresses(t, 1)[0]
	p.Run("lab", "stop", member.Name)
	w.start("serve", "--file", l.ManifestPath(), "--state", l.Home(member.Name), "--listen", member.Listen.String(), "--monitor", monitor, "--lease", "30s")
	w.becomesWell()

	link, err := bufio.NewReader(w.start("page")).ReadString('\n')
	harness.Must(t, err)
	relay, code, _ := strings.Cut(strings.TrimSpace(link), page.Path+"#")
	w.metrics, w.relay = "http://"+monitor+"/metrics", relay
	w.session = harness.Decode[struct{ Session string }](t, w.post(page.RouteEnter, map[string]any{"code": code})).Session
	return w
}

func (w watched) start(args ...string) io.Reader {
	cmd := w.Command(args...)
	out, err := cmd.StdoutPipe()
	harness.Must(w.t, errors.Join(err, cmd.Start()))
	w.t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test has killed it.
	return out
}

func (w watched) read(response *http.Response, err error) string {
	w.t.Helper()
	harness.Must(w.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	harness.Must(w.t, err)
	return string(body)
}

func (w watched) post(route string, request map[string]any) string {
	body, err := json.Marshal(request)
	harness.Must(w.t, err)
	return w.read(http.Post(w.relay+route, "application/json", bytes.NewReader(body)))
}

func (w watched) step(name string, run func(watched)) {
	w.t.Run(name, func(t *testing.T) {
		w := w
		w.Project, w.t = w.For(t), t
		defer func() {
			if t.Failed() {
				t.Log(w.Try("status").Stdout)
			}
		}()
		run(w)
	})
}

func (w watched) sh(node, script string) {
	w.t.Helper()
	w.Exec(node, "sh", "-ec", script)
}

// symptom is a fault of a kind, with a pattern for "NODE: MESSAGE".
type symptom struct {
	kind    protocol.ProblemKind
	pattern string
}

func (s symptom) in(text string) bool { return regexp.MustCompile(s.pattern).MatchString(text) }

func (s symptom) among(findings []protocol.Finding) bool {
	return slices.ContainsFunc(findings, func(f protocol.Finding) bool { return f.Kind == s.kind && f.Remedy != "" && s.in(f.String()) })
}

// sees waits until the status has every symptom, and then wants them in the other views at once.
func (w watched) sees(symptoms ...symptom) {
	w.t.Helper()
	began := time.Now()
	harness.Eventually(w.t, time.Minute, "the status", func() error {
		faults := w.Status().Faults()
		if i := slices.IndexFunc(symptoms, func(s symptom) bool { return !s.among(faults) }); i >= 0 {
			return fmt.Errorf("it lacks %v", symptoms[i])
		}
		return nil
	})
	w.t.Logf("after %s:\n%s", time.Since(began).Round(time.Second), w.Run("status"))

	view := harness.Decode[page.View](w.t, w.post(page.RouteView, map[string]any{"session": w.session}))
	metrics := w.read(http.Get(w.metrics))
	checked := w.Try("check", "--json", "--timeout", "2s")
	checks := harness.Decode[check.Report](w.t, checked.Stdout).Checks
	verdict := checks[slices.IndexFunc(checks, func(r check.Result) bool { return r.Name == "health" })]
	for _, s := range symptoms {
		if !s.among(view.Findings) {
			w.t.Errorf("the page lacks %v: %+v", s, view.Findings)
		}
		if !strings.Contains(metrics, fmt.Sprintf(`kiln_problems{kind=%q,severity="fault"}`, s.kind)) {
			w.t.Errorf("the metrics lack %v", s)
		}
		if !s.in(verdict.Detail) {
			w.t.Errorf("the check lacks %v: %+v", s, verdict)
		}
	}
	if view.Status.Well || !strings.Contains(metrics, "kiln_cluster_well 0\n") || checked.Code != 1 || verdict.OK {
		w.t.Errorf("a view says that all is well: the page %t, the check %+v", view.Status.Well, verdict)
	}
}

func (w watched) becomesWell() {
	w.t.Helper()
	began := time.Now()
	out := w.Run("status", "--wait", "--timeout", "2m")
	w.t.Logf("well after %s:\n%s", time.Since(began).Round(time.Second), out)
}

// recovers waits for the status, and has the page and the metrics agree.
func (w watched) recovers() {
	w.t.Helper()
	w.becomesWell()
	harness.Eventually(w.t, 15*time.Second, "the other views", func() error {
		view := harness.Decode[page.View](w.t, w.post(page.RouteView, map[string]any{"session": w.session}))
		if metrics := w.read(http.Get(w.metrics)); !view.Status.Well || !strings.Contains(metrics, "kiln_cluster_well 1\n") || strings.Contains(metrics, `"fault"`) {
			return fmt.Errorf("they have %+v", view.Findings)
		}
		return nil
	})
}

// prints runs kiln, whose output must match each pattern.
func (w watched) prints(command string, patterns ...string) {
	w.t.Helper()
	out := w.Run(strings.Fields(command)...)
	w.t.Log(out)
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(out) {
			w.t.Errorf("kiln %s lacks %q", command, pattern)
		}
	}
}
