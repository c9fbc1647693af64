package rendezvous

import (
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

const threePlanes = "roles: {control-plane: {count: 3}, worker: {count: 1, labels: {tier: web}}}\n"

func hasToken(o protocol.DesiredState) bool { return o.Token != nil }

func TestAWorkerJoinsAndLeavesNoToken(t *testing.T) {
	t.Parallel()
	s := startSite(t, threePlanes, 1)
	worker := s.enrolled("worker", "w1")
	waiting := worker.awaitStep(protocol.StepWait)
	woken := make(chan protocol.DesiredState)
	go func() {
		o, _ := worker.Poll(t.Context(), waiting.Revision)
		woken <- o
	}()
	founder := s.found()
	select {
	case o := <-woken:
		if o.Step != protocol.StepJoin || len(o.ControlPlanes) != 1 || o.ControlPlanes[0].Name != "cp1" {
			t.Fatalf("woken with %+v", o)
		}
	case <-time.After(protocol.PollWait / 2):
		t.Fatal("the commit did not wake the worker's poll")
	}

	worker.say(protocol.Report{Phase: protocol.PhaseJoining, Attempt: 1})
	if c := founder.doTasks(); len(c) != 1 || c[0].Attempt != 1 || c[0].Admission.Labels["tier"] != "web" || c[0].Admission.Address != worker.enrolment.Address {
		t.Fatalf("tasks %+v", c)
	}
	worker.await(hasToken)
	must.Do(worker.Commit(t.Context(), protocol.Commit{}))
	worker.say(protocol.Report{Phase: protocol.PhaseReady})
	if got := s.status(); got.Ready != 1 || got.Nodes[1].Phase == protocol.PhaseReady {
		t.Fatalf("the worker is ready while its token exists: %+v", got)
	}
	if c := founder.doTasks(); len(c) != 1 || c[0].Attempt != 0 {
		t.Fatalf("tasks %+v", c)
	}
	if got := s.status(); got.Ready != 2 || got.Health != protocol.HealthRunning || got.Founder != "cp1" {
		t.Fatalf("status %+v", got)
	}
	if o := worker.awaitStep(protocol.StepRun); o.Token != nil {
		t.Fatal("the token outlived the commit")
	}
}

func TestALeaseAndTheKeysSurviveARestart(t *testing.T) {
	t.Parallel()
	s := startSite(t, threePlanes, 1)
	first, second := s.enrolled("control-plane", "cp1"), s.enrolled("control-plane", "cp2")
	before := first.awaitStep(protocol.StepInit)
	keys := must.Get(first.Secrets(t.Context(), protocol.SecretsRequest{}))

	must.Do(s.members[0].stop())
	s.pass(10 * testLease)
	s.manifest.Roles = parse("roles: {control-plane: {count: 1}}\n").Roles
	s.start()
	second.awaitStep(protocol.StepWait)
	if after := first.awaitStep(protocol.StepInit); after.Revision != before.Revision {
		t.Fatalf("the desired state changed from %+v to %+v", before, after)
	}
	if again := must.Get(first.Secrets(t.Context(), protocol.SecretsRequest{})); again.Files["ca.key"] != keys.Files["ca.key"] {
		t.Fatal("the cluster's CA changed")
	}
	if !strings.Contains(s.log.String(), "settings=roles") || s.status().Expected != 4 {
		t.Fatalf("the stored manifest is not served, or the difference not named:\n%s", s.log.String())
	}
	must.Do(first.Commit(t.Context(), protocol.Commit{Fence: before.Fence}))
}

func TestAFrozenWinnerCannotCommit(t *testing.T) {
	t.Parallel()
	s := startSite(t, threePlanes, 1)
	frozen, second := s.enrolled("control-plane", "cp1"), s.enrolled("control-plane", "cp2")
	stale := frozen.awaitStep(protocol.StepInit).Fence
	s.pass(testLease)
	fence := second.awaitStep(protocol.StepInit).Fence
	wantError(t, frozen.Commit(t.Context(), protocol.Commit{Fence: stale}), protocol.CodeLeaseLost, "lease")
	wantError(t, frozen.Commit(t.Context(), protocol.Commit{Fence: fence}), protocol.CodeLeaseLost, "lease")
	must.Do(second.Commit(t.Context(), protocol.Commit{Fence: fence}))
	s.members[0].restart()
	must.Do(second.Commit(t.Context(), protocol.Commit{Fence: fence}))
	second.say(protocol.Report{Phase: protocol.PhaseReady, Serving: true})
	frozen.awaitStep(protocol.StepJoin)
}

func TestALostStoreStartsNoSecondCluster(t *testing.T) {
	t.Parallel()
	s := startSite(t, "", 1)
	s.found()
	m := s.members[0]
	must.Do(m.stop())
	must.Do(os.RemoveAll(m.store.Dir))
	if err := <-m.start(); !errors.Is(err, errUnusable) || !strings.Contains(err.Error(), "second one") {
		t.Fatalf("got %v", err)
	}
}

func TestAnotherFoldersKeysDoNotOpenTheStore(t *testing.T) {
	t.Parallel()
	m := startSite(t, "", 1).members[0]
	must.Do(m.stop())
	m.state = must.Get(keyring.Open(t.TempDir(), m.manifest, time.Now()))
	if err := <-m.start(); !errors.Is(err, errSeal) {
		t.Fatalf("got %v", err)
	}
}

func TestAnExpiredCertificateIsRenewedUnderTheSameName(t *testing.T) {
	t.Parallel()
	s := startSite(t, "", 1)
	w := s.enrolled("worker", "localhost")
	name := w.name
	must.Get(s.operator().Rotate(t.Context(), protocol.RotateRequest{}))
	s.pass(s.manifest.Cluster.Life() + time.Minute)
	_, err := w.Poll(t.Context(), "")
	wantError(t, err, protocol.CodeEnrolAgain, "expired")
	// The new certificate begins a year after this machine's clock.
	must.Do(w.enrol())
	if o := w.awaitStep(protocol.StepWait); o.Machine.Name != name {
		t.Fatalf("%s became %s", name, o.Machine.Name)
	}
}

func TestAccessIsAnAdministratorsForTheTimeAsked(t *testing.T) {
	t.Parallel()
	s := startSite(t, "", 1)
	request := protocol.AccessRequest{CSR: must.Get(pki.NewCSR(must.Get(pki.NewKey()))), Seconds: 900}
	_, err := s.operator().Access(t.Context(), request)
	wantError(t, err, protocol.CodeRefused, "not formed")
	s.found()
	a := must.Get(s.operator().Access(t.Context(), request))
	cert, roots := must.Get(pki.ParseCertificate(a.Certificate)), x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(a.CA))
	must.Get(cert.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}))
	if left := time.Until(cert.NotAfter); !slices.Contains(cert.Subject.Organization, "kubeadm:cluster-admins") || protocol.SerialOf(cert.Subject.Organization) == 0 ||
		left > 15*time.Minute || left < 14*time.Minute || a.Server != "https://198.18.0.1:6443" {
		t.Fatalf("%s for %s at %s", cert.Subject, left, a.Server)
	}
}

func TestLogsComeThroughThePoll(t *testing.T) {
	t.Parallel()
	s := startSite(t, "", 1)
	w, operator := s.enrolled("worker", "w1"), s.operator()
	got := make(chan protocol.Log)
	go func() {
		log, _ := operator.Logs(t.Context(), "w1")
		got <- log
	}()
	w.await(func(o protocol.DesiredState) bool { return o.WantLog })
	w.say(protocol.Report{Phase: protocol.PhaseWaiting, Log: "join --token abcdef.0123456789abcdef\n\x1b[2Jdone\n"})
	if log := <-got; log.Text != "join --token [hidden]\n [2Jdone\n" {
		t.Fatalf("log %q", log.Text)
	}
	w.await(func(o protocol.DesiredState) bool { return !o.WantLog })
	_, err := operator.Logs(t.Context(), "w2")
	wantError(t, err, protocol.CodeInvalid, "no node")
}

func (m *member) monitored(path string) (int, string) {
	response, err := http.Get("http://" + m.monitor + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
}

func TestHealthAndMetrics(t *testing.T) {
	t.Parallel()
	s := startSite(t, threePlanes, 1)
	s.found().keepPolling(t)
	worker := s.enrolled("worker", "w1")
	worker.keepPolling(t)
	worker.say(protocol.Report{Phase: protocol.PhasePreparing, Error: "no disk", Problems: []protocol.Problem{{Kind: protocol.ProblemClock, Notice: true}}})
	wantError(t, s.machine("worker", "w1").enrol(), protocol.CodeRefused, "taken")
	if code, body := s.members[0].monitored("/healthz"); code != http.StatusOK {
		t.Fatal(code, body)
	}
	_, body := s.members[0].monitored("/metrics")
	for _, want := range []string{
		`kiln_rendezvous_leader 1`, `kiln_cluster_health{health="running"} 1`, `kiln_nodes_expected 4`,
		`kiln_nodes{role="control-plane",state="ready"} 1`, `kiln_nodes{role="worker",state="failing"} 1`,
		`kiln_cluster_well 0`, `kiln_problems{kind="error",severity="fault"} 1`, `kiln_problems{kind="clock",severity="notice"} 1`, `kiln_node_images{image="unknown"} 2`,
		`kiln_applicants{state="refused"} 1`, `kiln_rendezvous_requests_total{code="ok",route="/v1/enrol"} 2`,
	} {
		if !strings.Contains(body, want+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
}
