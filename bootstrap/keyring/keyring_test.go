package keyring

import (
	"bytes"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

var (
	demo   = manifests.Manifest{Name: "demo", Rendezvous: manifests.Rendezvous{URLs: []string{"https://192.0.2.10:7443"}}}
	worker = manifests.Machine{Role: "worker"}
)

func wantInput(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want wrong input with %q", err, text)
	}
}

func TestManyAtOnceMakeOnePrivateFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), ".kiln")
	must.Do(os.Mkdir(dir, 0o755))
	opened := make([]*Keyring, 8)
	var group sync.WaitGroup
	for i := range opened {
		group.Go(func() { opened[i] = must.Get(Open(dir, demo, time.Now())) })
	}
	group.Wait()
	made := slices.DeleteFunc(slices.Clone(opened), func(s *Keyring) bool { return !s.Created })
	if len(made) != 1 || slices.ContainsFunc(opened, func(s *Keyring) bool { return s.Pin() != made[0].Pin() }) {
		t.Fatalf("%d made it, or their pins differ", len(made))
	}
	if folder, file := must.Get(os.Stat(dir)).Mode().Perm(), must.Get(os.Stat(filepath.Join(dir, keysFile))).Mode().Perm(); folder != 0o700 || file != 0o600 {
		t.Fatalf("modes %o and %o", folder, file)
	}
}

func TestAPinNeedsItsOwnState(t *testing.T) {
	pinned, missing := demo, filepath.Join(t.TempDir(), ".kiln")
	own, other := must.Get(Open(t.TempDir(), demo, time.Now())), must.Get(Open(t.TempDir(), demo, time.Now()))
	pinned.Rendezvous.Pin = own.Pin()
	must.Get(Open(own.Dir, pinned, time.Now()))
	_, err := Open(other.Dir, pinned, time.Now())
	wantInput(t, err, "name the right folder")
	_, err = Open(missing, pinned, time.Now())
	wantInput(t, err, "there is no state")
	_, _, err = Import(missing, own.Pin(), must.Get(other.ExportRenderer()))
	wantInput(t, err, "another cluster's")
	if _, err := os.Stat(missing); err == nil {
		t.Fatal("a refusal made the folder")
	}
	_, _, err = Import(own.Dir, "", must.Get(other.ExportServer()))
	wantInput(t, err, "holds other state")
}

func TestKeysAreNeverReplaced(t *testing.T) {
	s := must.Get(Open(t.TempDir(), demo, time.Now()))
	path := filepath.Join(s.Dir, keysFile)
	good := must.Get(os.ReadFile(path))
	for want, data := range map[string][]byte{
		"damaged":    good[:len(good)/2],
		"newer Kiln": bytes.Replace(good, []byte(`"version": 1`), []byte(`"version": 2`), 1),
		"incomplete": bytes.Replace(good, []byte(`"seal"`), []byte(`"lost"`), 1),
	} {
		must.Do(os.WriteFile(path, data, 0o600))
		_, err := Open(s.Dir, demo, time.Now())
		wantInput(t, err, want)
		if !bytes.Equal(must.Get(os.ReadFile(path)), data) {
			t.Fatal("the file was replaced")
		}
	}
	must.Do(errors.Join(os.Remove(path), os.Mkdir(s.StoreDir(), 0o700)))
	_, err := Open(s.Dir, demo, time.Now())
	wantInput(t, err, "has a store")
}

func TestAnExportCarriesItsPartAndNoMore(t *testing.T) {
	s := must.Get(Open(t.TempDir(), demo, time.Now()))
	keys := must.Get(s.Server())
	for part, export := range map[Part][]byte{Renderer: must.Get(s.ExportRenderer()), Operator: must.Get(s.ExportOperator("alice", time.Now(), time.Hour))} {
		for _, secret := range []string{
			strings.Split(keys.CA.Key, "\n")[1], strings.Split(keys.PeerCA.Key, "\n")[1],
			base64.StdEncoding.EncodeToString(keys.Seal), base64.StdEncoding.EncodeToString(keys.Enrol),
		} {
			if bytes.Contains(export, []byte(secret)) {
				t.Errorf("the %s's export holds a key of the server", part)
			}
		}
		there, _, err := Import(t.TempDir(), s.Pin(), export)
		must.Do(err)
		ticket, errRender := there.Ticket(demo, worker)
		_, errOperate := there.Operator(time.Now())
		_, errServe := there.Server()
		if (errRender == nil) != (part == Renderer) || (errOperate == nil) != (part == Operator) || errServe == nil {
			t.Errorf("as %s: render: %v; operate: %v; serve: %v", part, errRender, errOperate, errServe)
		}
		if errRender == nil && ticket.Credential != must.Get(s.Ticket(demo, worker)).Credential {
			t.Error("the renderer makes another credential")
		}
	}
}

func TestAnOldExportDoesNotUndoARotation(t *testing.T) {
	s := must.Get(Open(t.TempDir(), demo, time.Now()))
	old := must.Get(s.ExportServer())
	must.Do(errors.Join(s.SetRenderKey(must.Get(s.Server()).RenderKey(2)), s.MarkFormed()))
	s, _, err := Import(s.Dir, "", old)
	must.Do(err)
	if claim := must.Get(must.Get(s.Server()).Verify(must.Get(s.Ticket(demo, worker)).Credential)); claim.Generation != 2 || !must.Get(s.Server()).Formed {
		t.Fatalf("claim %+v", claim)
	}
}

func TestRootLeavesTheKeysToTheFoldersOwner(t *testing.T) {
	need.Root(t)
	s := must.Get(Open(t.TempDir(), demo, time.Now()))
	must.Do(errors.Join(os.Chown(s.Dir, 1234, 1234), s.MarkFormed()))
	if uid := must.Get(os.Stat(filepath.Join(s.Dir, keysFile))).Sys().(*syscall.Stat_t).Uid; uid != 1234 {
		t.Fatalf("they belong to %d", uid)
	}
}

// Deployed user-data must work with every later release. The MAC was computed with Python's hmac.
const knownCredential = "kiln1:demo:1:worker:w1.example.com:Z0fMBGUuVjFduXzWEanlWhzg-ixc1NIrTMxoM2X0cl0"

func FuzzVerify(f *testing.F) {
	keys := &ServerKeys{Enrol: make([]byte, keySize)}
	f.Add(knownCredential)
	f.Add(strings.Replace(knownCredential, ":1:", ":01:", 1))
	f.Add(strings.Replace(knownCredential, "w1.example.com", "", 1))
	f.Fuzz(func(t *testing.T, credential string) {
		claim, err := keys.Verify(credential)
		want := protocol.Claim{Cluster: "demo", Generation: 1, Role: "worker", Node: "w1.example.com"}
		if (err == nil) != (credential == knownCredential) || err == nil && claim != want {
			t.Fatalf("%q gave %+v, %v", credential, claim, err)
		}
	})
}
