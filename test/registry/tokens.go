package registry

import (
	"encoding/base64"
	"encoding/json"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// Reader may only pull from a registry with tokens. Its password is Password.
const Reader = "reader"

const (
	service = "the registry"
	issuer  = "the token server"
	// leeway is how long docker-registry takes a token after its end.
	leeway    = time.Minute
	shortLife = 4 * time.Second
)

// StartWithTokens is Start for a registry that takes only the JWTs of a token server, which has a port of its own.
func StartWithTokens(t testing.TB, addresses ...net.IP) *Registry {
	t.Helper()
	return start(t, addresses, func(r *Registry) section {
		realm := "https://" + r.serveTLS(http.HandlerFunc(r.issue)) + "/token"
		return section{"token": section{"realm": realm, "service": service, "issuer": issuer, "rootcertbundle": r.CAFile}}
	})
}

// grant is an entry of a token's claim "access".
type grant struct {
	Type    string   `json:"type"`
	Name    string   `json:"name"`
	Actions []string `json:"actions"`
}

// issue grants what is asked for, as far as the user may have it. With no login that is nothing.
func (r *Registry) issue(w http.ResponseWriter, req *http.Request) {
	user, password, named := req.BasicAuth()
	rights := map[string][]string{Username: {"pull", "push"}, Reader: {"pull"}}[user]
	if named && (rights == nil || password != Password) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	grants, scopes := []grant{}, req.URL.Query()["scope"]
	for _, scope := range scopes {
		if parts := strings.Split(scope, ":"); len(parts) == 3 {
			actions := slices.DeleteFunc(strings.Split(parts[2], ","), func(a string) bool { return !slices.Contains(rights, a) })
			grants = append(grants, grant{parts[0], parts[1], actions})
		}
	}
	life := time.Hour
	r.mu.Lock()
	if r.scopes = append(r.scopes, strings.Join(scopes, " ")); r.expiring > 0 {
		life = shortLife
	}
	r.mu.Unlock()
	token := jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{
		"iss": issuer, "sub": user, "aud": req.FormValue("service"), "exp": time.Now().Add(life - leeway).Unix(), "access": grants,
	})
	token.Header["x5c"] = []string{base64.StdEncoding.EncodeToString(r.certificate.Certificate[0])}
	signed, err := token.SignedString(r.certificate.PrivateKey)
	if err != nil {
		r.t.Errorf("signing a token: %v", err)
	}
	_ = json.NewEncoder(w).Encode(map[string]string{"token": signed}) // The client may have gone.
}

// Tokens returns the scopes of each token that is issued while do runs.
func (r *Registry) Tokens(do func()) []string {
	r.mu.Lock()
	r.scopes = nil
	r.mu.Unlock()
	do()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.scopes)
}

// ExpireTokensAfter holds up all traffic once so many more bytes have passed, until the tokens issued meanwhile have expired.
func (r *Registry) ExpireTokensAfter(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expiring = r.traffic + bytes
}
