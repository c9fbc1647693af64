package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/manifests"
)

type bundleServe struct {
	*globals
	bundleFlags
	registry                      registryFlags
	address, listen, cert, tlsKey string
	asJSON                        bool
}

func newBundleServe(g *globals) *cobra.Command {
	s := bundleServe{globals: g}
	cmd := &cobra.Command{
		Use:   "serve FILE --address HOST:PORT",
		Short: "Serve a bundle as a read-only registry",
		Long: `Verify a bundle, print the manifest lines that point nodes here, and serve it over TLS until interrupted.

Without --tls-cert it uses a CA of its own, which it keeps in the state folder.`,
		Example: `  kiln bundle serve site.kiln --key cosign.pub --address 10.0.0.5:5000
  kiln bundle serve update.kiln --base site.kiln --address 10.0.0.5:5000 --username nodes --password-file pw`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return s.run(cmd, args[0]) },
	}
	s.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&s.address, "address", "", "the `HOST:PORT` at which nodes reach this machine")
	flags.StringVar(&s.listen, "listen", "", "the `address` to listen on (default: that port, on every interface)")
	flags.StringVar(&s.cert, "tls-cert", "", "a PEM `file` with the server's certificate")
	flags.StringVar(&s.tlsKey, "tls-key", "", "a PEM `file` with its key")
	flags.StringVar(&s.registry.ca, "ca", "", "a PEM `file` with the CA of --tls-cert, for the manifest lines")
	flags.StringVar(&s.registry.username, "username", "", "ask for a login with this `name`")
	flags.StringVar(&s.registry.passwordFile, "password-file", "", "the `file` with the login's password, or - for standard input")
	flags.BoolVar(&s.asJSON, "json", false, "print the image's reference and the settings as JSON")
	_ = cmd.MarkFlagRequired("address") // It is defined above.
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	cmd.MarkFlagsRequiredTogether("username", "password-file")
	return cmd
}

func (s bundleServe) run(cmd *cobra.Command, path string) error {
	host, port, err := net.SplitHostPort(s.address)
	if _, errRef := oci.ParseReference(s.address + "/any"); err != nil || errRef != nil || host == "" || port == "" || port == "0" ||
		s.address != strings.ToLower(s.address) || net.ParseIP(host).IsUnspecified() {
		return manifests.Inputf("--address is %q; give the name or address at which nodes reach this machine, and a port, such as 10.0.0.5:5000", s.address)
	}
	var access oci.Access
	if s.registry.username != "" {
		if access, err = s.registry.access(cmd, s.address); err != nil {
			return err
		}
	}
	file, err := s.verified(cmd, path)
	if err != nil {
		return err
	}
	defer file.Close()
	reach := s.registry
	var certificate tls.Certificate
	if certificate, reach.ca, err = s.certificate(cmd, host); err == nil && reach.ca != "" {
		access.CA, err = readSmall(cmd, "ca", reach.ca)
	}
	if err != nil {
		return err
	}
	logger := log.New(cmd.ErrOrStderr(), "", log.LstdFlags)
	handler, err := file.Registry(cmd.Context(), access.Login, func(r *http.Request) {
		logger.Printf("%s asked for %.300q, which the bundle lacks", r.RemoteAddr, r.URL.Path)
	})
	if err != nil {
		return err
	}
	listener, err := listen("listen", cmp.Or(s.listen, ":"+port))
	if err != nil {
		return err
	}
	defer listener.Close()
	result := siteResult{Image: imageIn(file, s.address, ""), From: s.address, Registries: siteRegistries(file, s.address, access)}
	if err := result.print(cmd, s.asJSON, reach, s.key); err != nil {
		return err
	}
	logger.Printf("serving on %s", listener.Addr())
	server := &http.Server{
		Handler: handler, TLSConfig: &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{certificate}},
		ReadHeaderTimeout: 30 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 32 << 10, ErrorLog: logger,
	}
	defer context.AfterFunc(cmd.Context(), func() { server.Close() })()
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// certificate returns the server's, and the file of the CA that nodes must be given.
func (s bundleServe) certificate(cmd *cobra.Command, host string) (certificate tls.Certificate, ca string, err error) {
	if s.cert == "" && s.registry.ca != "" {
		return certificate, "", manifests.Inputf("--ca is the CA of --tls-cert; give that too, or neither")
	}
	if s.cert == "" {
		return s.ownCertificate(cmd, host)
	}
	if certificate, err = tls.LoadX509KeyPair(s.cert, s.tlsKey); err == nil {
		err = certificate.Leaf.VerifyHostname(host)
	}
	if err != nil {
		return certificate, "", manifests.Inputf("--tls-cert: %w; give a certificate for --address, with its key", err)
	}
	return certificate, s.registry.ca, nil
}

func (s bundleServe) ownCertificate(cmd *cobra.Command, host string) (tls.Certificate, string, error) {
	now := time.Now()
	pair, path, err := keyring.RegistryCA(s.stateDir(), now)
	if err != nil {
		return tls.Certificate{}, "", err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "The CA, for --ca:", path)
	authority, err := pki.ParseAuthority(pair)
	if err != nil {
		return tls.Certificate{}, "", fmt.Errorf("the CA in %s: %w; restore that folder, or delete it and give the nodes a new CA", filepath.Dir(path), err)
	}
	leaf, err := authority.Issue(pki.Leaf{Name: "kiln bundle serve", Hosts: []string{host}, Server: true}, now)
	if err != nil {
		return tls.Certificate{}, "", err
	}
	certificate, err := tls.X509KeyPair([]byte(leaf.Certificate), []byte(leaf.Key))
	return certificate, path, err
}
