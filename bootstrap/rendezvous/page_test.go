package rendezvous

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/page"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

// tab does what the page's script does, through a relay.
type tab struct {
	*site
	relay string
}

func (s *site) tab() tab {
	relay := httptest.NewServer(page.Relay(s.client(nil, append([]string{"https://" + need.Address()}, s.manifest.Rendezvous.URLs...)...)))
	s.t.Cleanup(relay.Close)
	return tab{s, relay.URL}
}

func (b tab) fetch(method, path, body string) (int, http.Header, []byte) {
	response, err := http.DefaultClient.Do(must.Get(http.NewRequestWithContext(b.t.Context(), method, b.relay+path, strings.NewReader(body))))
	must.Do(err)
	defer response.Body.Close()
	return response.StatusCode, response.Header, must.Get(io.ReadAll(response.Body))
}

func ask[Answer any](b tab, route string, request pageRequest) (answer Answer, _ error) {
	status, _, body := b.fetch(http.MethodPost, route, string(must.Get(json.Marshal(request))))
	if status != http.StatusOK {
		refusal := new(protocol.Error)
		must.Do(json.Unmarshal(body, refusal))
		return answer, refusal
	}
	return answer, json.Unmarshal(body, &answer)
}

func (b tab) code(operator *client.Client, life time.Duration) string {
	_, code, _ := strings.Cut(must.Get(operator.Page(b.t.Context(), protocol.PageRequest{Seconds: int64(life.Seconds())})).Path, "#")
	return code
}

func (b tab) enter(code string) string {
	return must.Get(ask[pageSession](b, page.RouteEnter, pageRequest{Code: code})).Session
}

func (b tab) refuses(request pageRequest, why string, routes ...string) {
	b.t.Helper()
	for _, route := range routes {
		_, err := ask[protocol.Empty](b, route, request)
		wantError(b.t, err, protocol.CodeRefused, why)
	}
}

func TestPageTakesOnlyALiveLogin(t *testing.T) {
	t.Parallel()
	s := startSite(t, "", 1)
	s.found()
	b, owner := s.tab(), s.operator()
	export := must.Get(s.members[0].state.ExportOperator("ann", time.Now(), 2*time.Hour))
	anns, _, err := keyring.Import(t.TempDir()+"/state", "", export)
	must.Do(err)
	ann := s.client(must.Get(anns.Operator(time.Now())))

	code := b.code(owner, time.Hour)
	session, late, annsSession := b.enter(code), b.code(owner, time.Hour), b.enter(b.code(ann, page.MaxLogin))
	b.refuses(pageRequest{Code: code}, "has been used", page.RouteEnter)
	b.refuses(pageRequest{}, "has been used", page.RouteEnter)
	s.pass(6 * time.Minute)
	b.refuses(pageRequest{Code: late}, "has expired", page.RouteEnter)

	_, signature, _ := strings.Cut(session, ".")
	login := page.Login{Operator: "ann", Until: time.Now().Add(page.MaxLogin)}
	altered := base64.RawURLEncoding.EncodeToString(must.Get(json.Marshal(login))) + "." + signature
	for _, wrong := range []string{"", ".", code, session + "x", altered, must.Get(page.NewLogins([]byte("another rendezvous")).Session(login))} {
		b.refuses(pageRequest{Session: wrong, Node: "cp1"}, "no login", page.RouteView, page.RouteLog)
	}

	s.members[0].restart()
	v := must.Get(ask[page.View](b, page.RouteView, pageRequest{Session: annsSession}))
	if len(v.Nodes) != 1 || len(v.Nodes[0].Timeline.Spans) != 2 || v.Login.Operator != "ann" || time.Until(v.Login.Until) > 2*time.Hour {
		t.Errorf("after a restart, and with a certificate for two hours, the view is %+v", v)
	}
	must.Get(owner.Expire(t.Context(), protocol.ExpireRequest{Operator: "ann"}))
	b.refuses(pageRequest{Session: annsSession, Node: "cp1"}, "was revoked", page.RouteView, page.RouteLog)
	_, err = ann.Page(t.Context(), protocol.PageRequest{Seconds: 60})
	wantError(t, err, protocol.CodeRefused, "was revoked")

	must.Get(ask[page.View](b, page.RouteView, pageRequest{Session: session}))
	s.pass(time.Hour)
	b.refuses(pageRequest{Session: session, Node: "cp1"}, "has ended", page.RouteView, page.RouteLog)
	for _, life := range []int64{0, -1, 1 << 62} {
		_, err := owner.Page(t.Context(), protocol.PageRequest{Seconds: life})
		wantError(t, err, protocol.CodeInvalid, "must last")
	}
	if log := s.log.String(); strings.Contains(log, code) || strings.Contains(log, signature) || !strings.Contains(log, "page-login operator=ann") {
		t.Errorf("the log holds a secret, or lacks the login:\n%s", log)
	}
}

func TestRelayPassesOnOnlyThePage(t *testing.T) {
	t.Parallel()
	b := startSite(t, "", 1).tab()
	direct, err := b.client(nil).Send(t.Context(), http.MethodGet, page.Path, nil)
	must.Do(err)
	defer direct.Body.Close()
	_, relayed, body := b.fetch(http.MethodGet, "/", "")
	for _, header := range []http.Header{direct.Header, relayed} {
		if !strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'; ") || !strings.Contains(string(body), "<title>") {
			t.Errorf("%v\n%s", header, body)
		}
	}
	for _, path := range []string{protocol.RouteEnrol, protocol.RouteStatus, "/v1/page/..%2fenrol"} {
		if status, _, body := b.fetch(http.MethodPost, path, "{}"); status != http.StatusNotFound {
			t.Errorf("%s: %d %s", path, status, body)
		}
	}
}

func TestLoggingOutEndsEveryCopyOfThatLoginAlone(t *testing.T) {
	t.Parallel()
	s := startSite(t, "", 1)
	s.found()
	b, owner := s.tab(), s.operator()
	ended, other := pageRequest{Session: b.enter(b.code(owner, time.Hour)), Node: "cp1"}, pageRequest{Session: b.enter(b.code(owner, time.Hour))}
	must.Get(ask[protocol.Empty](b, page.RouteLeave, ended))
	s.members[0].restart()
	b.refuses(ended, "was logged out", page.RouteView, page.RouteLog, page.RouteLeave)
	must.Get(ask[page.View](b, page.RouteView, other))
}
