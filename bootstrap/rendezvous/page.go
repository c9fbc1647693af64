package rendezvous

import (
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
	"github.com/kiln/kiln/bootstrap/rendezvous/page"
)

// pageRequest is each request of the page's script. The session is in the body and
// not in a cookie, which a browser would send for other sites and to other ports.
type pageRequest struct {
	Code     string     `json:"code"`
	Session  string     `json:"session"`
	After    string     `json:"after"`
	RollCall bool       `json:"rollCall"`
	Query    page.Query `json:"query"`
	Node     string     `json:"node"`
}

type pageSession struct {
	Session string `json:"session"`
}

// perViewer is for each operator's open pages together. A view reads every node.
var perViewer = allowance{20, 100}

func (c operatorCall) pageLink(r protocol.PageRequest) (protocol.PageLink, error) {
	if r.Seconds < 1 || r.Seconds > int64(page.MaxLogin/time.Second) {
		return protocol.PageLink{}, protocol.Invalidf("a login to the page must last between 1s and %dh", int(page.MaxLogin.Hours()))
	}
	if err := c.checkCaller(); err != nil {
		return protocol.PageLink{}, err
	}
	now := c.Now()
	login := page.Login{Operator: c.name, Until: now.Add(time.Duration(r.Seconds) * time.Second).UTC()}
	if c.certificate != nil && c.certificate.NotAfter.Before(login.Until) {
		login.Until = c.certificate.NotAfter
	}
	link, err := c.logins.Link(now, login)
	if err == nil {
		c.record("page-link", "", "until %s", login.Until.Format(time.RFC3339))
	}
	return link, err
}

func (c pageCall) pageEnter(r pageRequest) (s pageSession, err error) {
	login, err := c.logins.Enter(c.Now(), r.Code)
	if err := c.asViewer(page.RouteEnter, login, err); err != nil {
		return s, err
	}
	c.record("page-login", "", "until %s", login.Until.Format(time.RFC3339))
	s.Session, err = c.logins.Session(login)
	return s, err
}

// asViewer takes the verdict on a login. From here on do checks that the operator is not revoked.
func (c pageCall) asViewer(route string, login page.Login, refusal error) error {
	if refusal != nil {
		c.noteStranger(c.caller, route, refusal)
		return refusal
	}
	c.group, c.name = pki.GroupOperators, login.Operator
	return nil
}

func (c pageCall) checkSession(route, session string) (page.Login, error) {
	login, err := c.logins.Check(c.Now(), session)
	if err = c.asViewer(route, login, err); err == nil && !c.limits.allow(c.Now(), "page/"+c.name, perViewer) {
		err = errBusy
	}
	if err == nil {
		err = c.do(func(s *formation.State, _ time.Time) error { return s.Logouts().Check(login.ID) })
	}
	return login, err
}

func (c pageCall) pageLeave(r pageRequest) (protocol.Empty, error) {
	login, err := c.checkSession(page.RouteLeave, r.Session)
	if err != nil {
		return protocol.Empty{}, err
	}
	c.record("page-logout", "", "")
	return protocol.Empty{}, c.do(func(s *formation.State, now time.Time) error {
		s.Logouts().End(now, login.ID, login.Until)
		return nil
	})
}

func (c pageCall) pageView(r pageRequest) (v page.View, err error) {
	login, err := c.checkSession(page.RouteView, r.Session)
	if err != nil {
		return v, err
	}
	status, err := operatorCall(c).awaitStatus(protocol.StatusRequest{Poll: protocol.Poll{After: r.After}, RollCall: r.RollCall}, page.ViewWait)
	if err != nil {
		return v, err
	}
	// The login may have ended during the wait.
	if _, err := c.logins.Check(c.Now(), r.Session); err != nil {
		return v, err
	}
	// The search is the viewer's to choose, so it runs without the ledger's lock.
	v = page.NewView(status, r.Query)
	v.Login = login
	err = c.do(func(s *formation.State, _ time.Time) error {
		v.Shape = s.View().Shape()
		for i, n := range v.Nodes {
			v.Nodes[i].Timeline = s.View().Timeline(n.Name)
		}
		return s.Logouts().Check(login.ID)
	})
	return v, err
}

func (c pageCall) pageLog(r pageRequest) (protocol.Log, error) {
	if _, err := c.checkSession(page.RouteLog, r.Session); err != nil {
		return protocol.Log{}, err
	}
	return operatorCall(c).logs(protocol.NodeRequest{Name: r.Node})
}
