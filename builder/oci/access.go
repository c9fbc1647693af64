package oci

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
)

// Access says how to reach a registry. The zero value is anonymous, over TLS.
type Access struct {
	// CA holds PEM certificates to trust besides the system's.
	CA    []byte
	Login Login
	// PlainHTTP goes without TLS. A registry on loopback that has none needs no such leave.
	PlainHTTP bool
	// Foreign is for the registries of others' images, which no flag describes. One that is named by a private IPv4
	// address goes without TLS if it answers only so. A token server or, but for a blob, a redirect at another
	// host's private address is refused, and a host that does not exist is not waited for.
	Foreign bool
	// AnyCertificate does not check who answers.
	AnyCertificate bool
	// Proxy is as in http.Transport.
	Proxy func(*http.Request) (*url.URL, error)
	// Retry is DefaultRetry if it is zero.
	Retry Retry
	// Remedies are those of a command with --username, --ca and --plain-http if they are zero.
	Remedies Remedies
}

// Retry is how patient a Repository is. Its fields are those of retry.Client.
type Retry struct {
	Attempts     int
	Pause, Stall time.Duration
}

// DefaultRetry gives up on a registry that is down after about 15 s.
var DefaultRetry = Retry{Attempts: 6, Pause: 500 * time.Millisecond, Stall: time.Minute}

// Login is as `docker login` keeps it. This package never looks for a stored one.
type Login struct {
	Username, Password string
	// IdentityToken is an OAuth refresh token, which some registries give in place of a password.
	IdentityToken string
	// RegistryToken is sent to the registry as it is.
	RegistryToken string
}

func (l Login) authenticator() authn.Authenticator {
	config := authn.AuthConfig{IdentityToken: l.IdentityToken, RegistryToken: l.RegistryToken}
	if l.Username != "" || l.Password != "" {
		// Given apart, they are not sent if one is empty.
		config.Auth = base64.StdEncoding.EncodeToString([]byte(l.Username + ":" + l.Password))
	}
	return authn.FromConfig(config)
}
