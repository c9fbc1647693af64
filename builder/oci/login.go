package oci

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Login is as `docker login` keeps it.
type Login struct {
	Username, Password string
	// IdentityToken is an OAuth refresh token, which some registries give in place of a password.
	IdentityToken string
	// RegistryToken is sent to the registry as it is.
	RegistryToken string
}

func (l Login) basic() string {
	if l.Username == "" && l.Password == "" {
		return ""
	}
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(l.Username+":"+l.Password))
}

// challenge holds the parameters with which a registry asks for a token.
type challenge map[string]string

var (
	// One header may offer several schemes.
	bearerScheme       = regexp.MustCompile(`(?i)(?:^|,)\s*bearer\s`)
	challengeParameter = regexp.MustCompile(`(\w+)=(?:"([^"]*)"|([^,\s]*))`)
)

// parseChallenge returns nil if no token is asked for.
func parseChallenge(header http.Header) challenge {
	offers := strings.Join(header.Values("WWW-Authenticate"), ",")
	at := bearerScheme.FindStringIndex(offers)
	if at == nil {
		return nil
	}
	c := challenge{}
	// Backwards, so that a later scheme's realm does not count.
	for _, m := range slices.Backward(challengeParameter.FindAllStringSubmatch(offers[at[1]:], -1)) {
		c[strings.ToLower(m[1])] = m[2] + m[3]
	}
	return c
}

// asksForLogin also holds for a 403 where tokens are used: some registries answer
// so to one with too few rights, with or without a challenge.
func (r *Repository) asksForLogin(resp *http.Response) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return resp.StatusCode == http.StatusUnauthorized ||
		resp.StatusCode == http.StatusForbidden && (r.challenge != nil || parseChallenge(resp.Header) != nil)
}

// mayHide says whether an answer to an anonymous request may be how a registry hides a private repository.
func (r *Repository) mayHide(resp *http.Response) bool {
	return r.access.Foreign && r.access.Login != Login{} &&
		(resp.StatusCode == http.StatusForbidden || resp.StatusCode == http.StatusNotFound)
}

// logInAtRoot returns no authorization if the registry asks for none at /v2/.
func (r *Repository) logInAtRoot(ctx context.Context, origin string) (string, error) {
	resp, err := r.roundTrip(ctx, request{method: http.MethodGet, target: origin + "v2/"}, "")
	if err != nil {
		return "", r.explain(err)
	}
	drain(resp)
	if resp.StatusCode != http.StatusUnauthorized || !sameOrigin(resp.Request.URL.String(), origin) {
		return "", nil
	}
	return r.logIn(ctx, resp)
}

// logIn answers a refusal, and returns the authorization for this request and those after it.
func (r *Repository) logIn(ctx context.Context, resp *http.Response) (string, error) {
	r.mu.Lock()
	c := parseChallenge(resp.Header)
	if c == nil && resp.StatusCode == http.StatusForbidden {
		c = r.challenge
	}
	r.challenge = c
	own := "repository:" + r.ref.Repository + ":pull"
	r.scopes.add(cmp.Or(c["scope"], own))
	// A challenge may name too little, or nothing. Only a push asks, by HEAD, whether a blob is there.
	if resp.Request.Method != http.MethodGet {
		r.scopes.add(own + ",push")
	}
	scheme, scopes := r.scheme, r.scopes.list()
	r.mu.Unlock()

	authorization := r.access.Login.basic()
	if stored := r.access.Login.RegistryToken; stored != "" {
		authorization = "Bearer " + stored
	} else if c != nil {
		login := r.access.Login
		token, err := r.token(ctx, scheme, c, scopes, login)
		// Not every token server has OAuth's POST.
		if login.IdentityToken != "" && status(err) == http.StatusNotFound {
			login.IdentityToken = ""
			token, err = r.token(ctx, scheme, c, scopes, login)
		}
		if err != nil {
			return "", err
		}
		authorization = "Bearer " + token
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.authorization = authorization
	return authorization, nil
}

// scopes are all the actions asked for so far, by resource, since parallel requests share one token.
type scopes map[string][]string

func (s scopes) add(text string) {
	for scope := range strings.FieldsSeq(text) {
		// A resource's name may hold a colon. A scope of another shape is kept as it is.
		resource, actions := scope, ""
		if at := strings.LastIndexByte(scope, ':'); at >= 0 {
			resource, actions = scope[:at+1], scope[at+1:]
		}
		s[resource] = slices.Compact(slices.Sorted(slices.Values(append(s[resource], strings.Split(actions, ",")...))))
	}
}

func (s scopes) list() (all []string) {
	for _, resource := range slices.Sorted(maps.Keys(s)) {
		all = append(all, resource+strings.Join(s[resource], ","))
	}
	return all
}

func (r *Repository) token(ctx context.Context, scheme string, c challenge, scopes []string, login Login) (string, error) {
	realm, service := c["realm"], c["service"]
	server, err := url.Parse(realm)
	if err != nil || server.Scheme != "https" && server.Scheme != scheme {
		return "", fmt.Errorf("%s wants the login sent to %.200q, which is no https URL; correct the registry's token realm", r.ref.Host, realm)
	}
	if err := r.checkInward((&url.URL{Host: r.ref.Host}).Hostname(), server); err != nil {
		return "", err
	}

	req := request{method: http.MethodGet}
	if login.IdentityToken == "" {
		query := server.Query()
		query["service"], query["scope"] = []string{service}, scopes
		server.RawQuery = query.Encode()
	} else {
		form := url.Values{
			"grant_type": {"refresh_token"}, "refresh_token": {login.IdentityToken}, "client_id": {"kiln"},
			"service": {service}, "scope": {strings.Join(scopes, " ")},
		}.Encode()
		login, req = Login{}, request{
			method: http.MethodPost, header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}},
			size: int64(len(form)), body: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(form)), nil },
		}
	}
	req.target = server.String()
	resp, err := r.roundTrip(ctx, req, login.basic())
	if err != nil {
		return "", r.explain(err)
	}
	if resp.StatusCode != http.StatusOK {
		return "", r.refused(resp)
	}
	defer drain(resp)
	var answer struct {
		Token       string
		AccessToken string `json:"access_token"`
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&answer); err != nil {
		return "", fmt.Errorf("reading the token for %s: %w", r.ref.Host, err)
	}
	return cmp.Or(answer.Token, answer.AccessToken), nil
}
