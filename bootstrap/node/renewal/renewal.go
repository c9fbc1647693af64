// Package renewal renews the certificates on a machine's disk with the CAs
// beside them, so that it needs neither the rendezvous nor a working cluster.
package renewal

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/pki"
)

// File holds one certificate: as PEM or, if its name ends in .conf, in a kubeconfig.
type File struct {
	// Name is the certificate's in kiln status.
	Name, Path string
	// CA is the path of the signer's files, without .crt and .key.
	CA string
	// Reader names the static pod that reads the file only as it starts.
	Reader string
}

// ControlPlane lists what kubeadm may have made in dir. The API server and etcd
// take up their new certificates as they run.
func ControlPlane(dir string) []File {
	var files []File
	for _, f := range []struct{ name, ca string }{
		{"apiserver", "ca"}, {"apiserver-kubelet-client", "ca"}, {"front-proxy-client", "front-proxy-ca"}, {"apiserver-etcd-client", "etcd/ca"},
		{"etcd/server", "etcd/ca"}, {"etcd/peer", "etcd/ca"}, {"etcd/healthcheck-client", "etcd/ca"},
	} {
		files = append(files, File{Name: strings.ReplaceAll(f.name, "/", "-"), Path: filepath.Join(dir, "pki", f.name+".crt"), CA: filepath.Join(dir, "pki", f.ca)})
	}
	for _, f := range []struct{ name, reader string }{
		{"admin.conf", ""}, {"super-admin.conf", ""}, {"controller-manager.conf", "kube-controller-manager"}, {"scheduler.conf", "kube-scheduler"},
	} {
		files = append(files, File{f.name, filepath.Join(dir, f.name), filepath.Join(dir, "pki", "ca"), f.reader})
	}
	return files
}

// Read returns the certificate, or nil if the machine has no such file.
func (f File) Read() (*x509.Certificate, error) {
	_, encoded, err := f.load()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil && f.isKubeconfig() {
		encoded, err = base64.StdEncoding.AppendDecode(nil, encoded)
	}
	var c *x509.Certificate
	if err == nil {
		c, err = pki.ParseCertificate(string(encoded))
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", f.Path, err)
	}
	return c, nil
}

// Renew replaces old, which Read returned, and changes nothing else in the file.
func (f File) Renew(old *x509.Certificate, now time.Time, life time.Duration) error {
	text, err := f.renewed(old, now, life)
	if err == nil {
		_, err = host.WriteFile(f.Path, text, 0o600)
	}
	return err
}

// ForHosts returns the file's content with a certificate for other names and addresses, and the same key.
func (f File) ForHosts(hosts []string, now time.Time, life time.Duration) ([]byte, error) {
	c, err := f.Read()
	if c == nil {
		return nil, cmp.Or(err, fmt.Errorf("%s is missing", f.Path))
	}
	c.DNSNames, c.IPAddresses = nil, nil
	for _, name := range hosts {
		if address := net.ParseIP(name); address != nil {
			c.IPAddresses = append(c.IPAddresses, address)
		} else {
			c.DNSNames = append(c.DNSNames, name)
		}
	}
	return f.renewed(c, now, life)
}

func (f File) renewed(old *x509.Certificate, now time.Time, life time.Duration) ([]byte, error) {
	caText, errCertificate := os.ReadFile(f.CA + ".crt")
	key, errKey := os.ReadFile(f.CA + ".key")
	text, encoded, errFile := f.load()
	if err := errors.Join(errCertificate, errKey, errFile); err != nil {
		return nil, err
	}
	ca, err := pki.ParseAuthority(pki.Pair{Certificate: string(caText), Key: string(key)})
	if err != nil {
		return nil, fmt.Errorf("reading the CA %s: %w", f.CA, err)
	}
	renewed, err := ca.Renew(old, now, life)
	if err != nil {
		return nil, fmt.Errorf("renewing %s: %w", f.Path, err)
	}
	if f.isKubeconfig() {
		renewed = base64.StdEncoding.EncodeToString([]byte(renewed))
	}
	return bytes.Replace(text, encoded, []byte(renewed), 1), nil
}

// ID is how the API server's authorizers know the certificate of a kubeconfig. It is empty for other files.
func (f File) ID(c *x509.Certificate) string {
	if !f.isKubeconfig() {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(c.Raw))
}

func (f File) isKubeconfig() bool { return filepath.Ext(f.Path) == ".conf" }

// load returns the file, and the part of it that is the certificate.
func (f File) load() (text, encoded []byte, err error) {
	if text, err = os.ReadFile(f.Path); err != nil || !f.isKubeconfig() {
		return text, text, err
	}
	var config struct {
		Users []struct {
			User struct {
				Certificate string `yaml:"client-certificate-data"`
			} `yaml:"user"`
		} `yaml:"users"`
	}
	if err := yaml.Unmarshal(text, &config); err != nil {
		return nil, nil, err
	}
	if len(config.Users) != 1 {
		return nil, nil, fmt.Errorf("it has %d users, where kubeadm writes one", len(config.Users))
	}
	return text, []byte(config.Users[0].User.Certificate), nil
}
