package client

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

func newCA() *pki.Authority {
	return must.Get(pki.ParseAuthority(must.Get(pki.NewAuthority("ca", time.Now(), time.Hour))))
}

type server struct {
	*httptest.Server
	// heard counts the requests and client certificates that reached it.
	heard atomic.Int32
}

// serve answers every request alike. With no status it never answers.
func serve(t *testing.T, ca *pki.Authority, status int, body string) *server {
	s := new(server)
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.heard.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		if status == 0 {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	cert := must.Get(must.Get(ca.Issue(pki.Leaf{Server: true}, time.Now())).TLS())
	cert.Certificate = append(cert.Certificate, ca.Certificate.Raw)
	s.TLS = &tls.Config{Certificates: []tls.Certificate{*cert}, ClientAuth: tls.RequestClientCert, VerifyConnection: func(c tls.ConnectionState) error {
		s.heard.Add(int32(len(c.PeerCertificates)))
		return nil
	}}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func TestNothingIsSentToAServerOfAnotherPin(t *testing.T) {
	ca, impostor := newCA(), serve(t, newCA(), http.StatusOK, "{}")
	cert := must.Get(must.Get(ca.Issue(pki.Leaf{Client: true}, time.Now())).TLS())
	_, err := must.Get(New([]string{impostor.URL}, pki.Pin(ca.Certificate), cert)).Enrol(t.Context(), protocol.Enrolment{Credential: "secret"})
	impostor.Close()
	if !errors.Is(err, pki.ErrPin) || impostor.heard.Load() != 0 {
		t.Fatalf("got %v, and it heard %d things", err, impostor.heard.Load())
	}
}

func TestFailOver(t *testing.T) {
	ca := newCA()
	dead := serve(t, ca, http.StatusOK, "{}")
	dead.Close()
	busy, moved := serve(t, ca, 503, `{"code":"retry"}`), serve(t, ca, 307, "")
	final, unasked := serve(t, ca, 409, `{"code":"lease-lost"}`), serve(t, ca, http.StatusOK, "{}")
	c := must.Get(New([]string{dead.URL, serve(t, newCA(), http.StatusOK, "{}").URL, busy.URL, moved.URL, final.URL, unasked.URL}, pki.Pin(ca.Certificate), nil))
	for range 2 {
		if err := c.Commit(t.Context(), protocol.Commit{}); protocol.CodeOf(err) != protocol.CodeLeaseLost {
			t.Fatalf("got %v", err)
		}
	}
	if got := [...]int32{busy.heard.Load(), moved.heard.Load(), final.heard.Load(), unasked.heard.Load()}; got != [...]int32{1, 1, 2, 0} {
		t.Fatalf("the servers were asked %v times", got)
	}
}

func TestACallerThatGivesUpMovesOnNextTime(t *testing.T) {
	ca := newCA()
	c := must.Get(New([]string{serve(t, ca, 0, "").URL, serve(t, ca, http.StatusOK, "{}").URL}, pki.Pin(ca.Certificate), nil))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := c.Report(ctx, protocol.Report{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	ctx, cancel = context.WithTimeout(t.Context(), callTimeout/2)
	defer cancel()
	if err := c.Report(ctx, protocol.Report{}); err != nil {
		t.Fatal(err)
	}
}

func FuzzAnswers(f *testing.F) {
	f.Add(200, must.Get(json.Marshal(protocol.DesiredState{Step: protocol.StepJoin, Token: &protocol.Token{}, Tasks: []protocol.Task{{}}})))
	f.Add(200, must.Get(json.Marshal(protocol.Status{Nodes: []protocol.NodeStatus{{}}})))
	f.Add(403, []byte(`{"code":"refused","message":"no"}`))
	f.Add(502, []byte(`<html>`))
	f.Add(500, []byte(`{}`))
	f.Fuzz(func(t *testing.T, status int, body []byte) {
		if err := failure(status, body); (err == nil) != (status == http.StatusOK) || err != nil && protocol.CodeOf(err) == "" {
			t.Fatalf("status %d gave %v", status, err)
		}
		for _, answer := range []any{
			new(protocol.Identity), new(protocol.DesiredState), new(protocol.Secrets), new(protocol.Status), new(protocol.Access),
			new(protocol.Approval), new(protocol.Log), new(protocol.Applied), new(protocol.Credentials), new(protocol.RenderKey),
		} {
			_ = json.Unmarshal(body, answer)
		}
	})
}
