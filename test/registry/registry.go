// Package registry runs Debian's docker-registry for a test, with TLS and a password or tokens, on loopback.
package registry

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/kiln/kiln/test/need"
)

// The one login.
const (
	Username = "site"
	Password = `p:a "s$s`
)

// Registry is a running registry behind a relay, which counts its traffic.
type Registry struct {
	// Host is its address and port.
	Host string
	// CAFile is alone in its folder, under the name that skopeo looks for.
	CAFile, PasswordFile string

	t           testing.TB
	dir         string
	certificate tls.Certificate

	mu      sync.Mutex
	process *exec.Cmd
	traffic int64
	// lethal, if not 0, is the traffic at which the registry is killed.
	lethal int64
	// expiring, if not 0, is the traffic at which all is held up until resume.
	expiring int64
	resume   time.Time
	// scopes are those of the tokens that were issued.
	scopes []string
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Start starts an empty registry, whose certificate is for 127.0.0.1 and any further addresses.
func Start(t testing.TB, addresses ...net.IP) *Registry {
	t.Helper()
	return start(t, addresses, func(r *Registry) section {
		return section{"htpasswd": section{"realm": "test", "path": r.path("htpasswd")}}
	})
}

// section is a part of the registry's configuration.
type section = map[string]any

func start(t testing.TB, addresses []net.IP, auth func(*Registry) section) *Registry {
	t.Helper()
	need.Tool(t, "docker-registry")
	// t.TempDir may be too long for the path of a socket.
	dir, err := os.MkdirTemp("", "registry")
	must(t, err)
	r := &Registry{t: t, dir: dir, CAFile: filepath.Join(dir, "ca", "ca.crt"), PasswordFile: filepath.Join(dir, "password")}
	t.Cleanup(func() {
		r.Kill()
		must(t, os.RemoveAll(dir))
	})
	hash, err := bcrypt.GenerateFromPassword([]byte(Password), bcrypt.MinCost)
	must(t, err)
	ca, server := certificates(t, append(addresses, net.IPv4(127, 0, 0, 1)))
	r.certificate, err = tls.X509KeyPair(server, server)
	must(t, err)
	config, err := json.Marshal(section{
		"version": "0.1",
		"log":     section{"level": "error", "accesslog": section{"disabled": true}},
		"storage": section{"filesystem": section{"rootdirectory": r.path("data")}, "delete": section{"enabled": true}},
		"auth":    auth(r),
		"http": section{
			"net": "unix", "addr": r.path("socket"), "secret": "the same after a restart",
			"tls": section{"certificate": r.path("tls.pem"), "key": r.path("tls.pem")},
		},
	})
	must(t, err)
	must(t, os.Mkdir(filepath.Dir(r.CAFile), 0o755))
	for name, data := range map[string][]byte{
		"config.yml": config, "htpasswd": append([]byte(Username+":"), hash...), "password": []byte(Password + "\n"), "ca/ca.crt": ca, "tls.pem": server,
	} {
		must(t, os.WriteFile(r.path(name), data, 0o600))
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r.Host = listener.Addr().String()
	r.Serve(listener)
	r.Restart()
	return r
}

func (r *Registry) path(name string) string { return filepath.Join(r.dir, name) }

// Flags are those that kiln needs to reach the registry.
func (r *Registry) Flags() []string {
	return []string{"--ca", r.CAFile, "--username", Username, "--password-file", r.PasswordFile}
}

// BlobFile is where the registry keeps a blob or a manifest.
func (r *Registry) BlobFile(digest string) string {
	hex := strings.TrimPrefix(digest, "sha256:")
	return r.path(filepath.Join("data/docker/registry/v2/blobs/sha256", hex[:2], hex, "data"))
}

// Restart starts the registry again, with what it had stored.
func (r *Registry) Restart() {
	r.t.Helper()
	r.Kill()
	log, err := os.Create(r.path("log"))
	must(r.t, err)
	defer log.Close()
	cmd := exec.Command(need.Tool(r.t, "docker-registry"), "serve", r.path("config.yml"))
	cmd.Stdout, cmd.Stderr = log, log
	must(r.t, cmd.Start())
	r.mu.Lock()
	r.process, r.lethal = cmd, 0
	r.mu.Unlock()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("unix", r.path("socket")); err == nil {
			must(r.t, conn.Close())
			return
		} else if time.Now().After(deadline) {
			text, _ := os.ReadFile(log.Name())
			r.t.Fatalf("docker-registry did not start: %v\n%s", err, text)
		}
	}
}

// Kill ends the registry at once.
func (r *Registry) Kill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.process != nil {
		_ = r.process.Process.Kill()
		_ = r.process.Wait()
		r.process = nil
	}
}

func certificates(t testing.TB, addresses []net.IP) (ca, serverWithKey []byte) {
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	from, to := time.Now().Add(-24*time.Hour), time.Now().Add(24*time.Hour)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Site CA"}, NotBefore: from, NotAfter: to,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	caDER, err := x509.CreateCertificate(rand.Reader, authority, authority, caKey.Public(), caKey)
	must(t, err)
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: "registry"}, NotBefore: from, NotAfter: to, IPAddresses: addresses}
	leafDER, err := x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), caKey)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	encode := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	return encode("CERTIFICATE", caDER), append(encode("CERTIFICATE", leafDER), encode("PRIVATE KEY", keyDER)...)
}

// Key writes a new signing key, which is not encrypted, and returns its file and that of its public half.
func Key(t testing.TB) (private, public string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	open, err := x509.MarshalPKIXPublicKey(key.Public())
	must(t, err)
	name := filepath.Join(t.TempDir(), "signing")
	must(t, os.WriteFile(name+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), 0o600))
	must(t, os.WriteFile(name+".pub", pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: open}), 0o600))
	return name + ".key", name + ".pub"
}
