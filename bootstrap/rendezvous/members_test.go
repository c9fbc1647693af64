package rendezvous

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

func (s *site) leader() (leader *member, others []*member) {
	s.t.Helper()
	eventually(s.t, func() error {
		leader, others = nil, nil
		for _, m := range s.members {
			if _, metrics := m.monitored("/metrics"); strings.Contains(metrics, "kiln_rendezvous_leader 1") {
				leader = m
			} else {
				others = append(others, m)
			}
		}
		if leader == nil {
			return errors.New("no member leads")
		}
		return nil
	})
	return leader, others
}

func (m *member) awaitHealth(want int) {
	m.t.Helper()
	eventually(m.t, func() error {
		if code, body := m.monitored("/healthz"); code != want {
			return fmt.Errorf("health is %d (%s), want %d", code, body, want)
		}
		return nil
	})
}

func TestThreeMembers(t *testing.T) {
	t.Parallel()
	s := startSite(t, threePlanes+"rendezvous: {admission: {subnets: [127.0.0.1/32]}}", 3)
	leader, others := s.leader()
	others[0].awaitHealth(http.StatusOK)

	// A member that follows passes on who calls, and from where.
	plane := s.machine("control-plane", "cp1")
	must.Do(plane.enrol("https://" + others[0].address))
	fence := plane.awaitStep(protocol.StepInit).Fence
	_, err := plane.Status(t.Context(), "")
	wantError(t, err, protocol.CodeRefused, "operator's certificate")

	// The peer port is closed to all that the rendezvous' own CA has signed.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return plane.cert, nil
	}}}
	if response, err := transport.RoundTrip(must.Get(http.NewRequest(http.MethodGet, leader.store.Peer+"/members", nil))); err == nil {
		response.Body.Close()
		t.Fatal("a node's certificate opened the peer port")
	}

	plane.Client = s.client(plane.cert, "https://"+leader.address, "https://"+others[0].address, "https://"+others[1].address)
	must.Do(leader.stop())
	eventually(t, func() error { return plane.Commit(t.Context(), protocol.Commit{Fence: fence}) })

	// It comes back with an empty disk.
	must.Do(os.RemoveAll(leader.store.Dir))
	operator := s.operator("https://"+others[0].address, "https://"+others[1].address)
	leader.store.Rejoin = func() error {
		eventually(t, func() error { return operator.Rejoin(t.Context(), protocol.RejoinRequest{PeerURL: leader.store.Peer}) })
		return nil
	}
	leader.start()
	leader.awaitHealth(http.StatusOK)
	must.Do(others[0].stop())
	eventually(t, func() error { return plane.Commit(t.Context(), protocol.Commit{Fence: fence}) })

	must.Do(others[1].stop())
	leader.awaitHealth(http.StatusServiceUnavailable)
}
