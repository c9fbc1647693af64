package compat

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous"
	"github.com/kiln/kiln/bootstrap/rendezvous/page"
	"github.com/kiln/kiln/manifests"
)

const namedNode = "metal.site.example"

func later() time.Time { return then.Add(time.Minute) }

// tickets are the files that cloud-init and Ignition would write for kiln-boot.
func (r release) tickets() map[string][]byte {
	var both struct {
		Files   []struct{ Path, Content string } `json:"write_files"`
		Storage struct {
			Files []struct {
				Path     string
				Contents struct{ Source string }
			}
		}
	}
	r.check(yaml.Unmarshal(r.read("node.cloud-init.yaml"), &both))
	r.check(json.Unmarshal(r.read("role.ign"), &both))
	tickets := map[string][]byte{}
	for _, f := range both.Files {
		if f.Path == protocol.TicketPath {
			tickets["node"] = []byte(f.Content)
		}
	}
	for _, f := range both.Storage.Files {
		if _, data, _ := strings.Cut(f.Contents.Source, ","); f.Path == protocol.TicketPath {
			tickets["role"] = must(base64.StdEncoding.DecodeString(data))
		}
	}
	return tickets
}

func TestUserData(t *testing.T) { eachRelease(t, checkUserData) }

func checkUserData(r release) {
	m, renderer, tickets := r.manifest(), r.imported("renderer.export"), r.tickets()
	for name, machine := range map[string]manifests.Machine{"node": must(m.ForNode(namedNode)), "role": must(m.ForRole("worker"))} {
		var ticket protocol.Ticket
		r.check(json.Unmarshal(tickets[name], &ticket))
		Holds(r, "the ticket as it is read", tickets[name], ticket)
		Holds(r, "the ticket as it is rendered", tickets[name], must(renderer.Ticket(m, machine)))
	}
}

func (r release) enrolment(credential, hostname string, host byte) exchange {
	return ask(stranger, protocol.RouteEnrol, protocol.Enrolment{
		Credential: credential, Hostname: hostname, Address: netip.AddrFrom4([4]byte{192, 0, 2, host}),
		Kubernetes: r.manifest().Image.Kubernetes, CSR: must(pki.NewCSR(must(pki.NewKey()))),
	})
}

func (r release) credential(ticket string) string {
	var t protocol.Ticket
	r.check(json.Unmarshal(r.tickets()[ticket], &t))
	return t.Credential
}

// survey shows what a rendezvous knows of the cluster that recordCluster formed.
func (r release) survey() []exchange {
	return []exchange{
		ask(operator, protocol.RouteStatus, protocol.Poll{}),
		ask(operator, protocol.RouteCredentials, protocol.Empty{}),
		ask("cp1", protocol.RouteReport, report(11, protocol.Report{Phase: protocol.PhaseReady, Serving: true})),
		ask("cp1", protocol.RoutePoll, protocol.Poll{}),
		ask("cp1", protocol.RouteSecrets, protocol.SecretsRequest{}),
		ask("cp1", protocol.RouteAddons, protocol.Empty{}),
		ask("ready", protocol.RoutePoll, protocol.Poll{}),
		ask("revoked", protocol.RoutePoll, protocol.Poll{}),
		ask("removed", protocol.RoutePoll, protocol.Poll{}),
		r.enrolment(r.credential("node"), "localhost", 30),
		r.enrolment(r.credential("role"), "late", 31),
	}
}

func TestStateFolderAndRoutes(t *testing.T) { eachRelease(t, checkStore) }

func checkStore(r release) {
	r.serve(r.unpack("state.tar.zst"), manifests.Manifest{}, later).replay("served.jsonl", func() []exchange {
		m := r.manifest()
		return append(r.survey(),
			ask("cp2", protocol.RoutePoll, protocol.Poll{}),
			ask("joining", protocol.RoutePoll, protocol.Poll{}),
			ask("joining", protocol.RouteCommit, protocol.Commit{}),
			r.enrolment(must(r.imported("renderer.export").Ticket(m, must(m.ForRole("gpu")))).Credential, "expired", 32),
			ask("cp1", protocol.RouteSettle, protocol.Settlement{}),
			ask("cp1", protocol.RouteRemoved, protocol.RemovalReport{Name: "nobody"}),
			ask("cp1", protocol.RouteSnapshotPut, protocol.Piece{ID: "none"}),
			ask("cp1", protocol.RouteSnapshotGet, protocol.Piece{ID: "none"}),
			ask("removed", protocol.RouteWiped, protocol.Empty{}),
			ask(operator, protocol.RouteAccess, protocol.AccessRequest{CSR: must(pki.NewCSR(must(pki.NewKey()))), Seconds: 3600}),
			ask(operator, protocol.RouteRemove, protocol.RemoveRequest{Name: "ready", DryRun: true}),
			ask(operator, protocol.RouteApply, m),
			ask(operator, protocol.RouteApprove, protocol.NodeRequest{Name: "next"}),
			ask(operator, protocol.RouteLogs, protocol.NodeRequest{Name: "nobody"}),
			ask(operator, protocol.RouteRevoke, protocol.NodeRequest{Name: "ready"}),
			ask(operator, protocol.RouteRotate, protocol.RotateRequest{OverlapSeconds: 60}),
			ask(operator, protocol.RouteExpire, protocol.ExpireRequest{Node: namedNode, Seconds: 60}),
			ask(operator, protocol.RouteRenew, protocol.Empty{}),
			ask(operator, protocol.RoutePage, protocol.PageRequest{Seconds: 60}),
			ask(owner, protocol.RouteRejoin, protocol.RejoinRequest{}),
			ask(owner, protocol.RouteBackup, protocol.BackupRequest{DryRun: true}),
			ask(owner, protocol.RouteBackupRead, protocol.Piece{ID: "none"}),
			ask(stranger, page.RouteEnter, protocol.Empty{}),
			ask(stranger, page.RouteView, protocol.Empty{}),
			ask(stranger, page.RouteLog, protocol.Empty{}),
		)
	})
}

// restore does what kiln restore does, and returns the new state folder.
func (r release) restore(name, header string, withSnapshot bool) string {
	key := must(backup.ParseKey(r.read("backup.identity")))
	contents, checksum, err := backup.Verify(bytes.NewReader(r.read(name+".backup")), key)
	r.check(err)
	expect(r, header, contents.Header)
	_, stream, err := backup.Open(bytes.NewReader(r.read(name+".backup")), key)
	r.check(err)
	snapshot := &protocol.Restore{ID: checksum, Size: contents.SnapshotSize, Taken: contents.Taken}
	if !withSnapshot {
		snapshot, stream = nil, nil
	}
	plan := must(rendezvous.PlanRestore(later(), contents.Records, snapshot, must(keyring.GenerationOf(contents.Keys))))
	st, _, err := keyring.Import(r.TempDir(), contents.Pin, contents.Keys)
	r.check(err)
	must(plan.Write(st, checksum, stream, later()))
	return st.Dir
}

func TestBackup(t *testing.T) { eachRelease(t, checkBackup) }

func checkBackup(r release) {
	r.serve(r.restore("cluster", "backup.json", false), manifests.Manifest{}, later).replay("revived.jsonl", r.survey)
}

func TestRestoreUnderWay(t *testing.T) { eachRelease(t, checkSeed) }

// checkSeed takes a fresh control plane to the snapshot, from the backup and from what the release's own kiln restore left.
func checkSeed(r release) {
	dirs := []string{r.restore("cluster", "backup.json", true)}
	if r.recording {
		r.pack("restoring.tar.zst", dirs[0])
	} else {
		dirs = append(dirs, r.unpack("restoring.tar.zst"))
	}
	for _, dir := range dirs {
		var passed atomic.Int64
		s := r.serve(dir, manifests.Manifest{}, func() time.Time { return later().Add(time.Duration(passed.Load())) })
		s.replay("restoring.jsonl", func() []exchange { return []exchange{ask(operator, protocol.RouteStatus, protocol.Poll{})} })
		passed.Store(int64(time.Minute))
		fresh := s.enrol("control-plane", "cp1", 11)
		o := fresh.await(func(o protocol.DesiredState) bool { return o.Step == protocol.StepInit })
		if got := must(fresh.SnapshotGet(r.Context(), protocol.Piece{ID: o.Restore.ID})).Data; !bytes.Equal(got, snapshot()) {
			r.Errorf("the snapshot is %q", got)
		}
	}
}
