package rendezvous

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// A member that follows passes each request to the leader, so that any URL, or a
// balancer before all of them, will do. These headers count only from a member.
const (
	sourceHeader      = "Kiln-Source"
	certificateHeader = "Kiln-Certificate"
)

// errPassedOn means that the leader's answer has been written.
var errPassedOn = errors.New("passed on")

func (s *server) memberTransport() (*http.Transport, error) {
	cert, err := s.issue(pki.Leaf{Name: "kiln-rendezvous-member", Group: pki.GroupMembers, Client: true})
	if err != nil {
		return nil, err
	}
	config, err := pki.Pinned(s.State.Pin(), cert)
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSClientConfig:     config,
		TLSHandshakeTimeout: readTimeout,
		IdleConnTimeout:     2 * protocol.PollWait,
		ForceAttemptHTTP2:   true,
		// Thousands of requests that arrive at once must not each dial.
		MaxConnsPerHost: 4,
		HTTP2:           &http.HTTP2Config{SendPingTimeout: 10 * time.Second},
	}, err
}

func (s *server) passOn(w http.ResponseWriter, request *http.Request, body []byte, who caller, p leadership) error {
	if who.passed {
		return errNotLeading
	}
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	go func() {
		// A leader that froze would hold the request for good.
		select {
		case <-p.over:
			cancel()
		case <-ctx.Done():
		}
	}()
	out, err := http.NewRequestWithContext(ctx, request.Method, p.leader+request.URL.Path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	out.Header.Set(sourceHeader, who.source.String())
	if who.certificate != nil {
		out.Header.Set(certificateHeader, base64.StdEncoding.EncodeToString(who.certificate.Raw))
	}
	response, err := s.toLeader.RoundTrip(out)
	if err != nil {
		return protocol.Errorf(protocol.CodeRetry, "this member of the rendezvous cannot reach its leader")
	}
	defer response.Body.Close()
	w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
	w.WriteHeader(response.StatusCode)
	_, _ = io.Copy(w, response.Body) // An answer that is cut short is no JSON, so the caller asks again.
	return errPassedOn
}
