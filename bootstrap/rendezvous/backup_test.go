package rendezvous

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"os"
	"path/filepath"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/google/renameio/v2"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

func (s *site) exportedOperator(name string, life time.Duration) *keyring.Keyring {
	st, _, err := keyring.Import(s.t.TempDir(), "", must.Get(s.members[0].state.ExportOperator(name, s.now(), life)))
	must.Do(err)
	return st
}

func TestBackupBringsALostRendezvousBack(t *testing.T) {
	s, ctx := startSite(t, "", 1), t.Context()
	plane, worker, m := s.found(), s.enrolled("worker", "w1"), s.members[0]
	must.Do(worker.Commit(ctx, protocol.Commit{}))
	ca := must.Get(plane.Secrets(ctx, protocol.SecretsRequest{})).Files["ca.key"]

	_, err := s.client(must.Get(s.exportedOperator("ann", time.Hour).Operator(time.Now()))).Backup(ctx, protocol.BackupRequest{})
	wantError(t, err, protocol.CodeRefused, "server's keys")

	// More pieces than the relay holds, and a last one that is short.
	snapshot := make([]byte, (relayPieces+2)*protocol.PieceSize)
	_, _ = rand.Read(snapshot)
	sum := sha256.Sum256(snapshot)
	snapshot = append(snapshot, sum[:]...)
	size := int64(len(snapshot))
	identity, path, taken := must.Get(age.GenerateX25519Identity()), filepath.Join(t.TempDir(), "backup"), make(chan error, 1)
	operator := s.operator()
	go func() {
		_, err := backup.Take(ctx, operator, m.state, backup.Lock{identity.Recipient()}, path, time.Now())
		taken <- err
	}()
	id := plane.await(func(o protocol.DesiredState) bool { return o.Snapshot != "" }).Snapshot
	wantError(t, worker.SnapshotPut(ctx, protocol.Piece{ID: id, Size: size, Data: []byte("x")}), protocol.CodeRefused, "has ended")
	for offset := int64(0); offset < size; offset += protocol.PieceSize {
		p := protocol.Piece{ID: id, Offset: offset, Size: size, Data: snapshot[offset:min(offset+protocol.PieceSize, size)]}
		must.Do(plane.SnapshotPut(ctx, p))
		if offset == protocol.PieceSize {
			must.Do(plane.SnapshotPut(ctx, p)) // As after a lost answer.
		}
	}
	must.Do(<-taken)
	plane.await(func(o protocol.DesiredState) bool { return o.Snapshot == "" })

	must.Do(m.stop())
	must.Do(os.RemoveAll(m.state.Dir))
	file := must.Get(os.ReadFile(path))
	contents, stream, err := backup.Open(bytes.NewReader(file), backup.Key{identity})
	must.Do(err)
	restore := must.Get(PlanRestore(s.now(), contents.Records, &protocol.Restore{ID: "sum", Size: size}, 1))
	m.state, _, err = keyring.Import(m.state.Dir, contents.Pin, contents.Keys)
	must.Do(err)
	// A restore that is killed never gets to delete its pending files.
	killed := func() {
		for _, name := range []string{seedSnapshot, seedRecords} {
			must.Do(must.Get(renameio.TempFile(m.state.Dir, name)).Close())
		}
	}
	killed()
	must.Get(restore.Write(m.state, "sum", stream, time.Now()))
	if left := must.Get(filepath.Glob(filepath.Join(m.state.Dir, ".restore*"))); left != nil {
		t.Errorf("a second restore leaves %q", left)
	}
	killed()
	if left := must.Get(os.ReadFile(filepath.Join(m.state.Dir, seedSnapshot))); bytes.Contains(left, snapshot[:64]) {
		t.Error("the snapshot lies unsealed in the state folder")
	}
	s.start()
	m.restart()

	fresh := s.enrolled("control-plane", "cp1")
	s.pass(25 * time.Second)
	o := fresh.awaitStep(protocol.StepInit)
	_, err = worker.SnapshotGet(ctx, protocol.Piece{ID: o.Restore.ID})
	wantError(t, err, protocol.CodeRefused, "no etcd to restore")
	var got []byte
	for int64(len(got)) < size {
		got = append(got, must.Get(fresh.SnapshotGet(ctx, protocol.Piece{ID: o.Restore.ID, Offset: int64(len(got))})).Data...)
	}
	if !bytes.Equal(got, snapshot) || must.Get(fresh.Secrets(ctx, protocol.SecretsRequest{})).Files["ca.key"] != ca {
		t.Fatal("the snapshot or the CA is not what was backed up")
	}
	must.Do(fresh.Commit(ctx, protocol.Commit{Fence: o.Fence}))
	worker.await(func(now protocol.DesiredState) bool { return now.Restored == o.Fence && now.Step == protocol.StepRun })
	_, err = plane.Poll(ctx, "")
	wantError(t, err, protocol.CodeHalt, "restored from a backup")
	if left := must.Get(filepath.Glob(filepath.Join(m.state.Dir, "*restore*"))); left != nil {
		t.Errorf("the state folder still has %q", left)
	}
}

func TestOperatorRenewsUntilRevoked(t *testing.T) {
	s, ctx := startSite(t, "", 1), t.Context()
	st := s.exportedOperator("ann", 10*time.Hour)
	if s.pass(4 * time.Hour); st.OperatorDue(s.now()) {
		t.Fatal("it is due before half of its life")
	}
	for range 5 {
		if s.pass(5*time.Hour + time.Minute); !st.OperatorDue(s.now()) {
			t.Fatal("it is not due")
		}
		must.Do(st.RenewOperator(must.Get(s.client(must.Get(st.Operator(s.now()))).Renew(ctx)).Certificate))
	}
	cert := must.Get(st.Operator(s.now()))
	if life := pki.Life(cert.Leaf); life != 10*time.Hour || cert.Leaf.Subject.CommonName != "ann" {
		t.Errorf("it became %s, for %s", cert.Leaf.Subject, life)
	}
	must.Get(s.operator().Expire(ctx, protocol.ExpireRequest{Operator: "ann"}))
	_, err := s.client(cert).Renew(ctx)
	wantError(t, err, protocol.CodeRefused, "revoked")
}

func TestOnlyAJoinedNodeGetsAKubeletCertificate(t *testing.T) {
	s, ctx := startSite(t, "cluster: {certificateLife: 48h}\n", 1), t.Context()
	s.found()
	worker := s.enrolled("worker", "w1")
	request := protocol.SecretsRequest{KubeletCSR: must.Get(pki.NewCSR(must.Get(pki.NewKey())))}
	_, err := worker.Secrets(ctx, request)
	wantError(t, err, protocol.CodeRefused, "no Node")
	must.Do(worker.Commit(ctx, protocol.Commit{}))
	files := must.Get(worker.Secrets(ctx, request)).Files
	cert := must.Get(pki.ParseCertificate(files[protocol.KubeletFile]))
	if got := cert.Subject.String(); got != "CN=system:node:w1,O=system:nodes" || pki.Life(cert) != 48*time.Hour || len(files) != 2 {
		t.Errorf("it got %s for %s, among %d files", got, pki.Life(cert), len(files))
	}
}
