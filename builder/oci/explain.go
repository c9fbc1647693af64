package oci

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/kiln/kiln/builder/oci/retry"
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

// denial is the guard's refusal to send a request.
type denial struct{ error }

func (d denial) Unwrap() error { return d.error }

// refusal is a registry's answer other than a success.
type refusal struct {
	text string
	// kind is ErrNotFound, ErrUnsupported or nil.
	kind error
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }

// answer quotes what a registry said, which may be anything.
func answer(code int, err error) string {
	text := fmt.Sprintf("%d %s", code, http.StatusText(code))
	if said, ok := errors.AsType[*transport.Error](err); ok && len(said.Errors) > 0 {
		message := said.Errors[0].Message
		if detail, ok := said.Errors[0].Detail.(string); ok {
			message += ": " + detail
		}
		text += fmt.Sprintf(", %.200q", message)
	}
	return text
}

func (r *Repository) refused(said *transport.Error) error {
	host, access, code, method := r.ref.Host, r.guard.access, said.StatusCode, said.Request.Method
	_, path, _ := strings.Cut(said.Request.URL.Path, "/v2/")
	err := refusal{text: fmt.Sprintf("%s answers %s, to %s %.200q", host, answer(code, said), method, path)}
	lacksBlob := slices.ContainsFunc(said.Errors, func(d transport.Diagnostic) bool { return strings.HasSuffix(string(d.Code), "BLOB_UNKNOWN") })
	switch {
	case code == http.StatusUnauthorized && access.Login == Login{}:
		err.text = fmt.Sprintf("%s asks for a login; %s", host, access.Remedies.NoLogin)
	case code == http.StatusUnauthorized:
		err.text = fmt.Sprintf("%s refuses the login %q; %s, and see that this user may use %s", host, access.Login.Username, access.Remedies.WrongLogin, r.ref.Repository)
	case code == http.StatusForbidden:
		err.text = fmt.Sprintf("%s denies access to %s (%s); check the name, and the login's rights", host, r.ref.Repository, answer(code, said))
	case said.Request.URL.Path == "/v2/":
		err.text = fmt.Sprintf("%s answers %s at /v2/; check that it is a registry", host, answer(code, said))
	case method == http.MethodPatch || said.Request.URL.Query().Has("digest"):
		// The upload's session is lost, so the next attempt starts another.
		if code == http.StatusNotFound || code == http.StatusRequestedRangeNotSatisfiable {
			return retry.Transient{Err: err}
		}
	case method == http.MethodPut && slices.Contains(unsupportedCodes, code) && !lacksBlob:
		err.kind = ErrUnsupported
	case method == http.MethodPost && code == http.StatusMethodNotAllowed:
		err.text = fmt.Sprintf("%s is read-only (%s); push to another registry", host, answer(code, said))
	case code == http.StatusNotFound && (method == http.MethodGet || method == http.MethodHead):
		err.kind = ErrNotFound
	}
	return err
}

// unsupportedCodes are how registries refuse a manifest for its types or its size: GitLab with 400, and ECR with 405.
var unsupportedCodes = []int{
	http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity,
}

// explain names the cause of the library's error and its remedy. What no further attempt would cure is no longer transient.
func (r *Repository) explain(err error) error {
	host, access := r.ref.Host, r.guard.access
	if denied, ok := errors.AsType[denial](err); ok {
		return denied
	}
	if said, ok := errors.AsType[*transport.Error](err); ok {
		return r.refused(said)
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("a manifest in %s is over the limit of %d MiB", r.ref.Name(), MaxDocument>>20)
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("the certificate of %s is signed by an unknown CA; %s", host, access.Remedies.UnknownCA)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Errorf("the certificate of %s is out of date, or this machine's clock is wrong: %s", host, invalid.Detail)
	}
	if failed, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the certificate of %s is not valid: %w", host, failed.Err)
	}
	// A machine that has just booted may not know its own registry's name yet.
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound && access.Foreign {
		return fmt.Errorf("reaching %s: %w; check the name and, behind a proxy, set HTTPS_PROXY", host, dns)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("%s does not speak TLS; %s", host, access.Remedies.NoTLS)
	}
	if transient, ok := errors.AsType[retry.Transient](err); ok {
		return transient
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // The URL may hold a storage service's signature.
	}
	// The library has no types for the rest.
	switch {
	case err == nil, errors.Is(err, context.Canceled):
		return err
	case strings.Contains(err.Error(), "does not match requested digest"):
		return fmt.Errorf("a manifest in %s %w", r.ref.Name(), ErrAltered)
	case strings.HasPrefix(err.Error(), "fallback tag"):
		return fmt.Errorf("a tag sha256-DIGEST of %s should list referrers, and is no OCI index; delete that tag", r.ref.Name())
	}
	return fmt.Errorf("%s does not answer as a registry should: %.200q", host, err.Error())
}
