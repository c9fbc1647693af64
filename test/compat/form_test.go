package compat

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net/netip"
	"path/filepath"
	"time"

	"filippo.io/age"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/payload"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// machine speaks the protocol as a node would.
type machine struct {
	*client.Client
	site site
	pair pki.Pair
}

func (s site) dial(cert *tls.Certificate) *client.Client {
	c := must(client.New([]string{s.url}, s.state.Pin(), cert))
	s.Cleanup(c.Close)
	return c
}

func (s site) enrol(role, name string, host byte) machine {
	m, key := s.manifest(), must(pki.NewKey())
	id, err := s.dial(nil).Enrol(s.Context(), protocol.Enrolment{
		Credential: must(s.state.Ticket(m, must(m.ForRole(role)))).Credential, Hostname: name,
		Address: netip.AddrFrom4([4]byte{192, 0, 2, host}), Kubernetes: m.Image.Kubernetes, CSR: must(pki.NewCSR(key)),
	})
	s.check(err)
	pair := pki.Pair{Certificate: id.Certificate, Key: must(pki.EncodeKey(key))}
	return machine{s.dial(must(pair.TLS())), s, pair}
}

func (m machine) await(wanted func(protocol.DesiredState) bool) (o protocol.DesiredState) {
	ctx, cancel := context.WithTimeout(m.site.Context(), time.Minute)
	defer cancel()
	for !wanted(o) {
		next, err := m.Poll(ctx, o.Revision)
		if err != nil {
			m.site.Fatalf("%v, after the step %q (%s)", err, o.Step, o.Reason)
		}
		o = next
	}
	return o
}

func report(host byte, r protocol.Report) protocol.Report {
	r.Address, r.Time, r.BootID = netip.AddrFrom4([4]byte{192, 0, 2, host}), then, fmt.Sprint("boot-", host)
	return r
}

// work does all that a control plane has been asked to.
func (m machine) work() {
	for ctx := m.site.Context(); ; {
		o := must(m.Poll(ctx, ""))
		if len(o.Tasks)+len(o.Removals) == 0 {
			return
		}
		for _, c := range o.Tasks {
			result := protocol.TaskResult{ID: c.ID, Node: c.Admission.Name}
			if c.Attempt != 0 {
				result.Token = &protocol.Token{Value: fmt.Sprintf("%06s.fixturenotsecret", c.ID), Expires: then.Add(15 * time.Minute)}
			}
			m.site.check(m.Settle(ctx, []protocol.TaskResult{result}))
		}
		for _, r := range o.Removals {
			m.site.check(m.Removed(ctx, protocol.RemovalReport{ID: r.ID, Name: r.Name}))
		}
	}
}

func snapshot() []byte {
	data := []byte("a stand-in for a snapshot of etcd")
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

// recordCluster leaves a record of every kind in a state folder, and a backup of it.
func recordCluster(r release) {
	ctx, m := r.Context(), r.manifest()
	st := must(keyring.Open(filepath.Join(r.TempDir(), "state"), m, then))
	r.write("operator.export", must(st.ExportOperator(operator, then, 24*time.Hour)))
	r.write("renderer.export", must(st.ExportRenderer()))
	node, role := must(m.ForNode(namedNode)), must(m.ForRole("worker"))
	r.write("node.cloud-init.yaml", must(payload.UserData(payload.CloudInit, must(st.Ticket(m, node)), node)))
	r.write("role.ign", must(payload.UserData(payload.Ignition, must(st.Ticket(m, role)), role)))
	r.write("ticket.json", r.tickets()["role"])

	s := r.serve(st.Dir, m, func() time.Time { return then })
	admin, cp1 := s.dial(must(st.Operator(then))), s.enrol("control-plane", "cp1", 11)
	r.check(cp1.Commit(ctx, protocol.Commit{Fence: cp1.await(func(o protocol.DesiredState) bool { return o.Step == protocol.StepInit }).Fence}))
	r.check(cp1.Report(ctx, report(11, protocol.Report{Phase: protocol.PhaseReady, Serving: true})))
	cp2 := s.enrol("control-plane", "cp2", 12)
	pairs := map[string]pki.Pair{"cp1": cp1.pair, "cp2": cp2.pair}
	r.check(cp2.Report(ctx, report(12, protocol.Report{Phase: protocol.PhaseJoining, Attempt: 1, Error: "a failure"})))
	for i, name := range []string{"joining", "ready", "revoked", "removed"} {
		host := byte(21 + i)
		w := s.enrol("worker", name, host)
		pairs[name] = w.pair
		r.check(w.Report(ctx, report(host, protocol.Report{Phase: protocol.PhaseJoining, Attempt: 1})))
		if cp1.work(); name != "joining" {
			r.check(w.Commit(ctx, protocol.Commit{}))
			r.check(w.Report(ctx, report(host, protocol.Report{Phase: protocol.PhaseReady})))
		}
	}
	save(r, "machines.json", pairs)
	must(admin.Remove(ctx, protocol.RemoveRequest{Name: "removed"}))
	cp1.work()
	r.check(admin.Revoke(ctx, protocol.NodeRequest{Name: "revoked"}))
	must(admin.Approve(ctx, protocol.NodeRequest{Name: "awaited"}))
	must(admin.Expire(ctx, protocol.ExpireRequest{Role: "gpu"}))
	r.check(st.SetRenderKey(must(admin.Rotate(ctx, protocol.RotateRequest{OverlapSeconds: 3600}))))

	r.write("backup.identity", fmt.Appendf(nil, "# Made for this fixture. It is no secret.\n%s\n", must(age.GenerateX25519Identity())))
	s.backUp(cp1, "cluster.backup")
	s.stop()
	r.pack("state.tar.zst", st.Dir)
}

func (s site) backUp(plane machine, name string) {
	identity := must(age.ParseIdentities(bytes.NewReader(s.read("backup.identity"))))[0].(*age.X25519Identity)
	admin, taken := s.dial(s.certificate(owner)), make(chan error)
	go func() {
		_, err := backup.Take(s.Context(), admin, s.state, backup.Lock{identity.Recipient()}, s.path(name), then)
		taken <- err
	}()
	id := plane.await(func(o protocol.DesiredState) bool { return o.Snapshot != "" }).Snapshot
	s.check(plane.SnapshotPut(s.Context(), protocol.Piece{ID: id, Size: int64(len(snapshot())), Data: snapshot()}))
	s.check(<-taken)
}
