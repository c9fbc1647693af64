package registry

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/kiln/kiln/builder/oci"
)

// open reaches a registry as the commands do that have no flags to say how.
func (c *Client) open(ctx context.Context, repository name.Repository) (_ *oci.Repository, err error) {
	host := repository.RegistryStr()
	logIn := fmt.Sprintf("log in with `docker login %s` or `podman login %[1]s`", host)
	access := oci.Access{
		Proxy: http.ProxyFromEnvironment, Retry: oci.DefaultRetry, Foreign: true,
		Remedies: oci.Remedies{
			NoLogin: "check the name, and " + logIn, WrongLogin: logIn,
			UnknownCA: "SSL_CERT_FILE names further CAs to trust",
			NoTLS:     "only a registry that is named by a private IPv4 address may go without",
		},
	}
	access.Retry.Pause, access.Retry.Stall = cmp.Or(c.Download.Backoff, access.Retry.Pause), cmp.Or(c.Download.Stall, access.Retry.Stall)
	if c.Keychain != nil {
		if access.Login, err = StoredLogin(ctx, c.Keychain, repository); err != nil {
			return nil, err
		}
	}
	return oci.NewRepository(oci.Reference{Host: host, Repository: repository.RepositoryStr()}, access)
}

// StoredLogin returns the login that a keychain has for a registry or a repository, which may be none.
func StoredLogin(ctx context.Context, keychain authn.Keychain, target authn.Resource) (oci.Login, error) {
	var stored *authn.AuthConfig
	found, err := authn.Resolve(ctx, keychain, target)
	if err == nil {
		stored, err = authn.Authorization(ctx, found)
	}
	if err != nil {
		return oci.Login{}, fmt.Errorf("reading the stored login for %s: %w", target.RegistryStr(), err)
	}
	return oci.Login{Username: stored.Username, Password: stored.Password, IdentityToken: stored.IdentityToken, RegistryToken: stored.RegistryToken}, nil
}
