package compat

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// The callers that are no machine.
const (
	stranger = ""
	owner    = keyring.OwnerName
	operator = "ann"
)

// exchange is a request as the release sent it, and what its own rendezvous answered.
type exchange struct {
	As      string          `json:"as"`
	Route   string          `json:"route"`
	Request json.RawMessage `json:"request"`
	Status  int             `json:"status"`
	Answer  json.RawMessage `json:"answer"`
}

func ask[T any](as, route string, request T) exchange {
	return exchange{As: as, Route: route, Request: must(json.Marshal(request))}
}

// replay wants the recorded answers. requests is called only to record them.
func (s site) replay(name string, requests func() []exchange) {
	if s.recording {
		var lines []byte
		for _, e := range requests() {
			var answer any
			e.Status, e.Answer = s.send(e)
			s.check(json.Unmarshal(e.Answer, &answer))
			e.Answer = must(json.Marshal(promised(answer)))
			lines = append(append(lines, must(json.Marshal(e))...), '\n')
		}
		s.write(name, lines)
		return
	}
	for line := range bytes.Lines(s.read(name)) {
		var e exchange
		s.check(json.Unmarshal(line, &e))
		what := fmt.Sprintf("%s for %q", e.Route, e.As)
		if status, answer := s.send(e); status != e.Status {
			s.Errorf("%s gave %d and gives %d: %.300s", what, e.Status, status, answer)
		} else if e.Route == protocol.RouteStatus {
			Holds(s, what+": answer", s.withoutHearsay(e.Answer), answer)
		} else {
			Holds(s, what+": answer", e.Answer, answer)
		}
	}
}

// withoutHearsay corrects a recorded status. The release called a node ready and serving that it
// had not heard since its start, and a cluster running on the word of such a node.
func (s site) withoutHearsay(recorded json.RawMessage) json.RawMessage {
	var status map[string]any
	s.check(json.Unmarshal(recorded, &status))
	ready, serving := 0, false
	for _, node := range status["nodes"].([]any) {
		n := node.(map[string]any)
		if n["seen"] == nil {
			n["ready"], n["serving"] = false, nil
		}
		if serving = serving || n["serving"] == true; n["ready"] == true {
			ready++
		}
	}
	if status["ready"] = ready; status["health"] == string(protocol.HealthRunning) && !serving {
		status["health"] = protocol.HealthUnknown
	}
	return must(json.Marshal(status))
}

// promised drops what is made afresh for each answer, and sentences for people.
func promised(answer any) any {
	switch answer := answer.(type) {
	case []any:
		for _, item := range answer {
			promised(item)
		}
	case map[string]any:
		for _, key := range []string{"revision", "certificate", "message", "advice", "reason", "steps", "notes", "progress", "removal", "doing", "detail"} {
			delete(answer, key)
		}
		if _, sentence := answer["upgrade"].(string); sentence {
			delete(answer, "upgrade")
		}
		if answer["until"] != nil {
			delete(answer, "path") // A link to the status page.
		}
		if answer["step"] != nil {
			delete(answer, "addons") // In a desired state, a revision.
		}
		for _, value := range answer {
			promised(value)
		}
	}
	return answer
}

func (s site) send(e exchange) (int, json.RawMessage) {
	transport := &http.Transport{TLSClientConfig: must(pki.Pinned(s.state.Pin(), s.certificate(e.As)))}
	defer transport.CloseIdleConnections()
	for start := time.Now(); ; {
		response, err := (&http.Client{Transport: transport}).Post(s.url+e.Route, "application/json", bytes.NewReader(e.Request))
		s.check(err)
		answer := must(io.ReadAll(response.Body))
		s.check(response.Body.Close())
		// The store may still be starting, for which the rendezvous has itself waited.
		if !bytes.Contains(answer, []byte("has no leader")) || time.Since(start) > 2*time.Minute {
			return response.StatusCode, answer
		}
	}
}

func (s site) certificate(caller string) *tls.Certificate {
	switch caller {
	case stranger:
		return nil
	case owner:
		return must(s.state.Operator(then))
	case operator:
		return must(s.imported("operator.export").Operator(then))
	}
	return must(load[map[string]pki.Pair](s.release, s.machines)[caller].TLS())
}

func (r release) imported(name string) *keyring.Keyring {
	st, _, err := keyring.Import(r.TempDir(), "", r.read(name))
	r.check(err)
	return st
}
