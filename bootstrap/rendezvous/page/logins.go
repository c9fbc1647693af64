package page

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	linkLife = 5 * time.Minute
	maxLinks = 100
	// MaxLogin is the longest that a login may last.
	MaxLogin = 30 * 24 * time.Hour
)

// Login is an operator's leave to look.
type Login struct {
	// ID tells apart an operator's logins that end at the same time.
	ID       string    `json:"id"`
	Operator string    `json:"operator"`
	Until    time.Time `json:"until"`
}

// Logins trades links for sessions. A link is known only to the leader that made
// it, so it works once. A session is signed, so it outlasts that leader.
type Logins struct {
	key []byte

	mu    sync.Mutex
	links map[[sha256.Size]byte]link
}

type link struct {
	Login
	expires time.Time
}

// NewLogins takes a secret that all members have, and derives its key from it.
func NewLogins(secret []byte) *Logins {
	return &Logins{key: sign(secret, "kiln status page 1"), links: map[[sha256.Size]byte]link{}}
}

func sign(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// Link makes a way in.
func (s *Logins) Link(now time.Time, l Login) (protocol.PageLink, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.links, func(_ [sha256.Size]byte, l link) bool { return !now.Before(l.expires) })
	if len(s.links) >= maxLinks {
		return protocol.PageLink{}, protocol.Errorf(protocol.CodeRefused, "%d links to the page are waiting to be opened; try again in five minutes", maxLinks)
	}
	l.ID = rand.Text()
	code, expires := rand.Text(), now.Add(min(linkLife, l.Until.Sub(now)))
	s.links[sha256.Sum256([]byte(code))] = link{l, expires}
	return protocol.PageLink{Path: Path + "#" + code, Expires: expires, Until: l.Until}, nil
}

// Enter uses a link's code up.
func (s *Logins) Enter(now time.Time, code string) (Login, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := sha256.Sum256([]byte(code))
	l := s.links[key]
	delete(s.links, key)
	if !now.Before(l.expires) {
		return Login{}, protocol.Errorf(protocol.CodeRefused, "this link has been used, has expired, or was made before the rendezvous got a new leader")
	}
	return l.Login, nil
}

// Session is what the browser shows with each request.
func (s *Logins) Session(l Login) (string, error) {
	data, err := json.Marshal(l)
	return s.signed(base64.RawURLEncoding.EncodeToString(data)), err
}

func (s *Logins) signed(claim string) string {
	return claim + "." + base64.RawURLEncoding.EncodeToString(sign(s.key, claim))
}

// Check says whose a session is. Whether that operator has been revoked is for the caller to ask.
func (s *Logins) Check(now time.Time, session string) (Login, error) {
	var l Login
	claim, _, _ := strings.Cut(session, ".")
	data, err := base64.RawURLEncoding.DecodeString(claim)
	if !hmac.Equal([]byte(session), []byte(s.signed(claim))) || err != nil || json.Unmarshal(data, &l) != nil {
		return Login{}, protocol.Errorf(protocol.CodeRefused, "this is no login of this rendezvous")
	}
	if !now.Before(l.Until) {
		return Login{}, protocol.Errorf(protocol.CodeRefused, "the login has ended")
	}
	return l, nil
}
