package rendezvous

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

const testLease = 2 * time.Minute

func wantError(t testing.TB, err error, code protocol.Code, text string) {
	t.Helper()
	if protocol.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %q (%v), want %q with %q", protocol.CodeOf(err), err, code, text)
	}
}

// eventually is for what takes an election.
func eventually(t testing.TB, try func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); err == nil {
			return
		} else if time.Since(start) > time.Minute {
			t.Fatal(err)
		}
	}
}

type syncBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (s *syncBuffer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.b.Write(p)
}

func (s *syncBuffer) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.b.String()
}

// site is a rendezvous on real TLS and real etcd, with a clock that tests can put forward.
type site struct {
	t        testing.TB
	manifest manifests.Manifest
	members  []*member
	ahead    atomic.Int64
	frozen   atomic.Pointer[time.Time]
	log      syncBuffer
	machines atomic.Uint32
}

type member struct {
	*site
	state            *keyring.Keyring
	store            store.Config
	address, monitor string
	stop             func() error
}

func parse(body string) manifests.Manifest {
	return must.Get(manifests.Parse("cluster.yaml", []byte("apiVersion: kiln/v1\nname: demo\n"+body), nil))
}

// planSite starts nothing. One member has no peers.
func planSite(t testing.TB, body string, members int) *site {
	s := &site{t: t, manifest: parse(body)}
	first := must.Get(keyring.Open(filepath.Join(t.TempDir(), "state"), s.manifest, time.Now()))
	var peers []string
	for i := range members {
		m := &member{site: s, state: first, address: need.Address(), monitor: need.Address(), stop: func() error { return nil }}
		if i > 0 {
			var err error
			m.state, _, err = keyring.Import(filepath.Join(t.TempDir(), "state"), "", must.Get(first.ExportServer()))
			must.Do(err)
		}
		m.store = store.Config{Dir: m.state.StoreDir(), ID: "test", PeerCA: must.Get(first.Server()).PeerCA, Now: time.Now()}
		if members > 1 {
			m.store.Peer = "https://" + need.Address()
			peers = append(peers, m.store.Peer)
		}
		s.members = append(s.members, m)
		s.manifest.Rendezvous.URLs = append(s.manifest.Rendezvous.URLs, "https://"+m.address)
	}
	for _, m := range s.members {
		m.store.Peers = peers
		t.Cleanup(func() { _ = m.stop() })
	}
	return s
}

func startSite(t testing.TB, body string, members int) *site {
	s := planSite(t, body, members)
	s.start()
	return s
}

func (s *site) start() {
	for _, m := range s.members {
		m.start()
	}
	s.awaitLeader()
}

func (s *site) awaitLeader() {
	s.t.Helper()
	operator := s.operator()
	eventually(s.t, func() error { _, err := operator.Status(s.t.Context(), ""); return err })
}

func (s *site) now() time.Time {
	if frozen := s.frozen.Load(); frozen != nil {
		return *frozen
	}
	return time.Now().Add(time.Duration(s.ahead.Load()))
}

func (s *site) pass(d time.Duration) { s.ahead.Add(int64(d)) }

// start returns what Serve does, when it ends.
func (m *member) start() <-chan error {
	etcd, err := store.Open(m.store)
	must.Do(err)
	m.state = must.Get(keyring.Load(m.state.Dir, m.manifest))
	options := Options{
		State: m.state, Manifest: m.manifest, Store: etcd, Replace: etcd.Replace, Lease: testLease, Now: m.now,
		Listener: must.Get(net.Listen("tcp", m.address)), Monitor: must.Get(net.Listen("tcp", m.monitor)),
		Advertise: "https://" + m.address, Log: slog.New(slog.NewTextHandler(&m.log, nil)),
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() {
		err := Serve(ctx, options)
		etcd.Close()
		ended <- err
		close(ended)
	}()
	m.stop = func() error { cancel(); return <-ended }
	return ended
}

func (m *member) restart() {
	must.Do(m.stop())
	m.start()
	m.awaitLeader()
}

func (s *site) client(cert *tls.Certificate, urls ...string) *client.Client {
	if urls == nil {
		urls = s.manifest.Rendezvous.URLs
	}
	c := must.Get(client.New(urls, s.members[0].state.Pin(), cert))
	s.t.Cleanup(c.Close)
	return c
}

func (s *site) operator(urls ...string) *client.Client {
	return s.client(must.Get(s.members[0].state.Operator(time.Now())), urls...)
}

func (s *site) status() protocol.Status {
	s.t.Helper()
	status, err := s.operator().Status(s.t.Context(), "")
	must.Do(err)
	return status
}

// machine speaks the protocol as a node would.
type machine struct {
	*client.Client
	site      *site
	key       *ecdsa.PrivateKey
	cert      *tls.Certificate
	enrolment protocol.Enrolment
	name      string
}

func (s *site) machine(role, hostname string) *machine {
	key, n := must.Get(pki.NewKey()), s.machines.Add(1)
	return &machine{site: s, key: key, enrolment: protocol.Enrolment{
		Credential: must.Get(s.members[0].state.Ticket(s.manifest, must.Get(s.manifest.ForRole(role)))).Credential,
		Hostname:   hostname,
		Address:    netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)}),
		Kubernetes: s.manifest.Image.Kubernetes,
		CSR:        must.Get(pki.NewCSR(key)),
	}}
}

func (m *machine) enrol(urls ...string) error {
	anonymous := m.site.client(nil, urls...)
	defer anonymous.Close()
	id, err := anonymous.Enrol(m.site.t.Context(), m.enrolment)
	if err == nil {
		m.name, m.cert = id.Name, must.Get(pki.KeyPair(id.Certificate, m.key))
		m.Client = m.site.client(m.cert, urls...)
	}
	return err
}

func (s *site) enrolled(role, hostname string) *machine {
	s.t.Helper()
	m := s.machine(role, hostname)
	must.Do(m.enrol())
	return m
}

// await polls until the desired state is as wanted, for less time than one poll is held.
func (m *machine) await(wanted func(protocol.DesiredState) bool) protocol.DesiredState {
	m.site.t.Helper()
	ctx, cancel := context.WithTimeout(m.site.t.Context(), protocol.PollWait/2)
	defer cancel()
	var last protocol.DesiredState
	for {
		o, err := m.Poll(ctx, last.Revision)
		if err != nil {
			m.site.t.Fatalf("%s: %v; its last desired state was %+v", m.name, err, last)
		}
		if last = o; wanted(o) {
			return o
		}
	}
}

func (m *machine) awaitStep(step protocol.Step) protocol.DesiredState {
	m.site.t.Helper()
	return m.await(func(o protocol.DesiredState) bool { return o.Step == step })
}

func (m *machine) say(r protocol.Report) {
	m.site.t.Helper()
	r.Time, r.Address = m.site.now(), m.enrolment.Address
	must.Do(m.Report(m.site.t.Context(), r))
}

// found makes a cluster of one control plane.
func (s *site) found() *machine {
	s.t.Helper()
	m := s.enrolled("control-plane", "cp1")
	must.Do(m.Commit(s.t.Context(), protocol.Commit{Fence: m.awaitStep(protocol.StepInit).Fence}))
	m.say(protocol.Report{Phase: protocol.PhaseReady, Serving: true})
	m.doTasks()
	return m
}

func (m *machine) doTasks() []protocol.Task {
	m.site.t.Helper()
	tasks := m.await(func(o protocol.DesiredState) bool { return len(o.Tasks) > 0 }).Tasks
	must.Do(m.Settle(m.site.t.Context(), m.site.results(tasks)))
	return tasks
}

func (s *site) results(tasks []protocol.Task) (results []protocol.TaskResult) {
	for _, c := range tasks {
		r := protocol.TaskResult{ID: c.ID, Node: c.Admission.Name}
		if c.Attempt != 0 {
			r.Token = &protocol.Token{Value: fmt.Sprintf("%06s.0123456789secret", c.ID), Expires: s.now().Add(10 * time.Minute)}
		}
		results = append(results, r)
	}
	return results
}
