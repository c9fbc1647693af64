package oci

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Remedies end the errors whose cure depends on the command.
type Remedies struct{ NoLogin, WrongLogin, UnknownCA, NoTLS string }

func flagRemedies(host string) Remedies {
	return Remedies{
		NoLogin:    "give --username and --password-file, or run `docker login " + host + "`",
		WrongLogin: "check the password",
		UnknownCA:  "give that CA's certificate with --ca",
		NoTLS:      "if that is as it should be, add --plain-http",
	}
}

// refusal is a registry's answer other than a success.
type refusal struct {
	code int
	text string
}

func (r refusal) Error() string { return r.text }

func status(err error) int {
	r, _ := errors.AsType[refusal](err)
	return r.code
}

func (r *Repository) refused(resp *http.Response) error {
	defer drain(resp)
	host, code, remedy := r.ref.Host, resp.StatusCode, r.access.Remedies
	var body struct{ Errors []struct{ Message string } }
	answer := fmt.Sprintf("%d %s", code, http.StatusText(code))
	if json.NewDecoder(io.LimitReader(resp.Body, 64<<10)).Decode(&body) == nil && len(body.Errors) > 0 {
		answer += fmt.Sprintf(", %.200q", body.Errors[0].Message)
	}
	switch {
	case code == http.StatusUnauthorized && r.access.Login == Login{}:
		return refusal{code, fmt.Sprintf("%s asks for a login; %s", host, remedy.NoLogin)}
	case code == http.StatusUnauthorized:
		return refusal{code, fmt.Sprintf("%s refuses the login %q; %s, and see that this user may use %s", host, r.access.Login.Username, remedy.WrongLogin, r.ref.Repository)}
	case code == http.StatusForbidden:
		return refusal{code, fmt.Sprintf("%s denies access to %s (%s); check the name, and the login's rights", host, r.ref.Repository, answer)}
	case code == http.StatusMethodNotAllowed && resp.Request.Method != http.MethodGet:
		return refusal{code, fmt.Sprintf("%s is read-only (%s); push to another registry", host, answer)}
	case code/100 == 3:
		return refusal{code, fmt.Sprintf("%s redirects a %s (%s); use the registry's own address, and TLS if it has that", host, resp.Request.Method, answer)}
	case code >= 500 && code != http.StatusNotImplemented, code == http.StatusTooManyRequests, code == http.StatusRequestTimeout:
		return passing{refusal{code, "it answers " + answer}, RetryAfter(resp.Header)}
	}
	_, path, _ := strings.Cut(resp.Request.URL.Path, "/v2/")
	return refusal{code, fmt.Sprintf("%s answers %s, to %s %.200q", host, answer, resp.Request.Method, path)}
}

// RetryAfter is the pause that a server asks for, in seconds or as a date by its own clock. It is at most a minute.
func RetryAfter(h http.Header) time.Duration {
	until, errUntil := http.ParseTime(h.Get("Retry-After"))
	if now, err := http.ParseTime(h.Get("Date")); err == nil && errUntil == nil {
		return min(until.Sub(now), maxPause)
	}
	seconds, _ := strconv.ParseUint(h.Get("Retry-After"), 10, 16)
	return min(time.Duration(seconds)*time.Second, maxPause)
}

// explain names the failures to connect that no further attempt would cure.
func (r *Repository) explain(err error) error {
	host := r.ref.Host
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("the certificate of %s is signed by an unknown CA; %s", host, r.access.Remedies.UnknownCA)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Errorf("the certificate of %s is out of date, or this machine's clock is wrong: %s", host, invalid.Detail)
	}
	if failed, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the certificate of %s is not valid: %w", host, failed.Err)
	}
	// A machine that has just booted may not know its own registry's name yet.
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound && r.access.Foreign {
		return fmt.Errorf("reaching %s: %w; check the name and, behind a proxy, set HTTPS_PROXY", host, dns)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("%s does not speak TLS; %s", host, r.access.Remedies.NoTLS)
	}
	return err
}
