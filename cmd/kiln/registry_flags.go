package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime/debug"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/manifests"
)

// registryFlags say how to reach a registry.
type registryFlags struct {
	ca, username, passwordFile string
	plainHTTP                  bool
}

func (f *registryFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.ca, "ca", "", "a PEM `file` with the CA of the registry's certificate")
	flags.StringVar(&f.username, "username", "", "the login's `name` (default: as docker login or podman login stored it)")
	flags.StringVar(&f.passwordFile, "password-file", "", "the `file` with the login's password, or - for standard input")
	flags.BoolVar(&f.plainHTTP, "plain-http", false, "talk to the registry without TLS")
	cmd.MarkFlagsRequiredTogether("username", "password-file")
}

// words repeats the flags for a command that is printed. Each has a space before it.
func (f registryFlags) words() (words string) {
	if f.plainHTTP {
		words = " --plain-http"
	}
	return words + flagWords("ca", f.ca) + flagWords("username", f.username) + flagWords("password-file", f.passwordFile)
}

func flagWords(name, value string) string {
	if value == "" {
		return ""
	}
	return " --" + name + " " + shellWord(value)
}

// access reads the files that the flags name. It reads standard input, so call it once.
func (f registryFlags) access(cmd *cobra.Command, host string) (a oci.Access, err error) {
	a = oci.Access{PlainHTTP: f.plainHTTP, Proxy: http.ProxyFromEnvironment}
	if f.ca != "" {
		if a.CA, err = readSmall(cmd, "ca", f.ca); err != nil {
			return a, err
		}
	}
	if f.username == "" {
		a.Login, err = storedLogin(cmd.Context(), host)
		return a, err
	}
	if strings.Contains(f.username, ":") {
		return a, manifests.Inputf("--username holds a colon; give the name alone, and the password with --password-file")
	}
	password, err := readSmall(cmd, "password-file", f.passwordFile)
	a.Login = oci.Login{Username: f.username, Password: strings.TrimRight(string(password), "\r\n")}
	return a, err
}

// open returns the repository that ref is in.
func (f registryFlags) open(cmd *cobra.Command, ref oci.Reference) (*oci.Repository, error) {
	a, err := f.access(cmd, ref.Host)
	if err != nil {
		return nil, err
	}
	return oci.NewRepository(ref, a)
}

func storedLogin(ctx context.Context, host string) (oci.Login, error) {
	target, err := name.NewRegistry(host)
	if err != nil {
		return oci.Login{}, manifests.Inputf("%w", err)
	}
	login, err := registry.StoredLogin(ctx, authn.DefaultKeychain, target)
	if err != nil {
		return login, fmt.Errorf("%w; fix it, or give --username and --password-file", err)
	}
	return login, nil
}

// readSmall reads the key, certificate or password that a flag names.
func readSmall(cmd *cobra.Command, flag, path string) ([]byte, error) {
	const limit = 1 << 20
	r := cmd.InOrStdin()
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, manifests.Inputf("--%s: %w", flag, err)
		}
		defer f.Close()
		r = f
	}
	data, err := interruptible(cmd.Context(), func() ([]byte, error) { return io.ReadAll(io.LimitReader(r, limit+1)) })
	switch {
	case err != nil:
		return nil, manifests.Inputf("--%s: %w", flag, err)
	case len(data) > limit || len(bytes.TrimSpace(data)) == 0:
		return nil, manifests.Inputf("--%s: %s is empty or over 1 MiB; name another file", flag, path)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), nil
}

// loadPublicKey reads --key. It returns nil for no path.
func loadPublicKey(cmd *cobra.Command, path string) (*cosign.PublicKey, error) {
	return loadKey(cmd, path, cosign.ParsePublicKey)
}

// loadPrivateKey reads --key, with the password from COSIGN_PASSWORD or the terminal. It returns nil for no path.
func loadPrivateKey(cmd *cobra.Command, path string) (*cosign.PrivateKey, error) {
	defer debug.FreeOSMemory() // scrypt takes 64 MiB.
	return loadKey(cmd, path, func(text []byte) (*cosign.PrivateKey, error) {
		return cosign.ParsePrivateKey(text, func() ([]byte, error) {
			password, given := os.LookupEnv("COSIGN_PASSWORD")
			if given || !term.IsTerminal(int(os.Stdin.Fd())) {
				return []byte(password), nil
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Password of %s: ", path)
			defer fmt.Fprintln(cmd.ErrOrStderr())
			return readPassword(cmd.Context())
		})
	})
}

func loadKey[K cosign.PublicKey | cosign.PrivateKey](cmd *cobra.Command, path string, parse func([]byte) (*K, error)) (*K, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readSmall(cmd, "key", path)
	if err != nil {
		return nil, err
	}
	key, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// watchTransfer returns a transfer that moves the bar of the phase under way.
func watchTransfer(progress source.Progress) *oci.Transfer {
	return &oci.Transfer{Progress: func(s oci.Stats) {
		progress.Count(meter.Count{Done: s.Moved + s.Skipped, Total: s.Total, Unit: meter.Bytes})
	}}
}

// limitMemory has the collector work harder before the process nears 300 MiB, unless GOMEMLIMIT says otherwise.
func limitMemory() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(190 << 20)
	}
}
