package operator

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

var (
	identity = must.Get(age.GenerateX25519Identity())
	lock     = backup.Lock{identity.Recipient()}
	snapshot = func() []byte {
		data := bytes.Repeat([]byte("etcd"), 100)
		sum := sha256.Sum256(data)
		return append(data, sum[:]...)
	}()
)

// fixture is a Cluster whose rendezvous answers as the test says.
type fixture struct {
	*Cluster
	mux    *http.ServeMux
	mu     sync.Mutex
	events []Event
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{mux: http.NewServeMux()}
	ring := must.Get(keyring.Open(t.TempDir(), manifests.Manifest{}, time.Now()))
	ca := must.Get(pki.ParseAuthority(must.Get(ring.Server()).CA))
	cert := must.Get(must.Get(ca.Issue(pki.Leaf{Server: true}, time.Now())).TLS())
	cert.Certificate = append(cert.Certificate, ca.Certificate.Raw)
	server := httptest.NewUnstartedServer(f.mux)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*cert}}
	server.StartTLS()
	t.Cleanup(server.Close)
	f.Cluster = must.Get(Connect(manifests.Manifest{}, ring, []string{server.URL}))

	answer(f, protocol.RouteBackup, func(protocol.BackupRequest) protocol.Backup {
		return protocol.Backup{Cluster: "demo", Node: "cp1", Records: map[string][]byte{"vault": []byte("secret")}}
	})
	answer(f, protocol.RouteBackupRead, func(p protocol.Piece) protocol.Piece {
		return protocol.Piece{Size: int64(len(snapshot)), Data: snapshot[p.Offset:]}
	})
	return f
}

func (f *fixture) report(e Event) { f.events = append(f.events, e) }

// answer returns the requests that the route gets.
func answer[Request, Answer any](f *fixture, route string, with func(Request) Answer) *[]Request {
	requests := new([]Request)
	f.mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		var request Request
		must.Do(json.NewDecoder(r.Body).Decode(&request))
		*requests = append(*requests, request)
		must.Do(json.NewEncoder(w).Encode(with(request)))
	})
	return requests
}

// inOrder gives the answers one by one, and then repeats the last.
func inOrder[Request, Answer any](answers ...Answer) func(Request) Answer {
	return func(Request) Answer {
		next := answers[0]
		if len(answers) > 1 {
			answers = answers[1:]
		}
		return next
	}
}
