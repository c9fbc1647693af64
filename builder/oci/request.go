package oci

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// request can be sent more than once.
type request struct {
	method string
	// target is a whole URL, or a path below the repository.
	target string
	header http.Header
	size   int64
	body   func() (io.ReadCloser, error)
}

// receipt is what matters of an answer without a body.
type receipt struct {
	// location is nil if the answer has none.
	location *url.URL
	// held is the Range of an upload that has arrived.
	held string
	// listed says that the registry lists a manifest among its subject's referrers.
	listed bool
}

// exchange is send for an answer whose body does not matter.
func (r *Repository) exchange(ctx context.Context, req request) (receipt, error) {
	resp, err := r.send(ctx, req)
	if err != nil {
		return receipt{}, err
	}
	defer drain(resp)
	location, _ := resp.Location()
	// A registry behind a proxy that ends TLS may name itself with http.
	if asked := resp.Request.URL; location != nil && asked.Scheme == "https" && strings.EqualFold(location.Host, asked.Host) {
		location.Scheme = "https"
	}
	return receipt{location, resp.Header.Get("Range"), resp.Header.Get("OCI-Subject") != ""}, nil
}

// drain lets the connection be used again.
func drain(resp *http.Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10)
	_ = resp.Body.Close()
}

// send logs in if it is asked to. Any answer but a success is an error.
func (r *Repository) send(ctx context.Context, req request) (*http.Response, error) {
	// A parallel request's login may replace this one's with a lesser.
	var own string
	for loggedIn, asked := false, false; ; {
		r.mu.Lock()
		origin, authorization := r.scheme+"://"+r.ref.Host+"/", cmp.Or(own, r.authorization)
		r.mu.Unlock()
		sent := req
		if !strings.Contains(req.target, "://") {
			sent.target = origin + "v2/" + r.ref.Repository + "/" + req.target
		}
		// An upload may be sent on to another host, which gets no login.
		if !sameOrigin(sent.target, origin) {
			authorization = ""
		}
		resp, err := r.roundTrip(ctx, sent, authorization)
		r.mu.Lock()
		r.answered = r.answered || err == nil
		r.mu.Unlock()
		switch {
		case sent.target != req.target && r.lacksTLS(ctx, origin, err):
			r.mu.Lock()
			r.scheme = "http"
			r.mu.Unlock()
		case err != nil:
			return nil, r.explain(err)
		case !loggedIn && r.asksForLogin(resp) && sameOrigin(resp.Request.URL.String(), origin):
			drain(resp)
			if own, err = r.logIn(ctx, resp); err != nil {
				return nil, err
			}
			loggedIn = true
		case !asked && authorization == "" && r.mayHide(resp) && sameOrigin(resp.Request.URL.String(), origin):
			hidden := r.refused(resp)
			if own, err = r.logInAtRoot(ctx, origin); own == "" {
				return nil, cmp.Or(err, hidden)
			}
			asked = true
		case resp.StatusCode/100 != 2:
			return nil, r.refused(resp)
		default:
			return resp, nil
		}
	}
}

// lacksTLS says whether a request that failed may be sent again without TLS.
func (r *Repository) lacksTLS(ctx context.Context, origin string, failure error) bool {
	if !mayPass(failure) || !strings.HasPrefix(origin, "https:") {
		return false
	}
	if errors.Is(failure, http.ErrSchemeMismatch) && isLoopback(origin) {
		return true
	}
	r.mu.Lock()
	settled := r.answered && r.scheme == "https"
	r.mu.Unlock()
	if !r.access.TLSOptional || settled {
		return false
	}
	// A registry that is merely down must not get the login in the clear when it is back.
	resp, err := r.roundTrip(ctx, request{method: http.MethodGet, target: "http://" + r.ref.Host + "/v2/"}, "")
	if err != nil {
		return false
	}
	defer drain(resp)
	return resp.Request.URL.Scheme == "http" && (resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusUnauthorized)
}
