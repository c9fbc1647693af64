// Package keyring keeps the folder of a cluster's secrets, .kiln by default.
package keyring

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const (
	keysFile = "keys.json"
	lockFile = "keys.lock"
	// storeDir holds the embedded store.
	storeDir = "store"
)

// Keyring is an opened state folder.
type Keyring struct {
	// Dir is the folder.
	Dir string
	// Created is true when opening made the keys.
	Created bool

	keys keys
	ca   *x509.Certificate
}

// Open loads the folder, or makes it if the manifest pins none.
func Open(dir string, m manifests.Manifest, now time.Time) (*Keyring, error) {
	r, err := Load(dir, m)
	if !errors.Is(err, fs.ErrNotExist) || m.Rendezvous.Pin != "" {
		return r, err
	}
	r = &Keyring{Dir: dir}
	err = r.update(func(k *keys) (err error) {
		if k.Version != 0 {
			return nil // Another process was first.
		}
		if _, err := os.Stat(r.StoreDir()); err == nil {
			return manifests.Inputf("%s has a store but no %s, and new keys could not open it; bring the keys back with kiln state import", dir, keysFile)
		}
		r.Created = true
		*k, err = newKeys(now)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Load opens a folder that exists. The error for one that does not is fs.ErrNotExist.
func Load(dir string, m manifests.Manifest) (*Keyring, error) {
	r := &Keyring{Dir: dir}
	pin := m.Rendezvous.Pin
	switch err := r.read(); {
	case errors.Is(err, fs.ErrNotExist) && pin != "":
		return nil, manifests.Inputf("rendezvous.pin is set but there is no state (%w); name its folder with --state, or bring it here with kiln state import", err)
	case errors.Is(err, fs.ErrNotExist):
		return nil, manifests.Inputf("there is no state yet (%w); run kiln render, kiln serve or kiln lab up, name the folder with --state, or bring it here with kiln state import", err)
	case err != nil:
		return nil, err
	case pin != "" && pin != r.Pin():
		return nil, manifests.Inputf("the state in %s has the pin %s, but rendezvous.pin is %s; name the right folder with --state", dir, r.Pin(), pin)
	}
	return r, nil
}

// Pin names the rendezvous' CA.
func (r *Keyring) Pin() string { return pki.Pin(r.ca) }

// StoreDir is where the embedded store keeps its data.
func (r *Keyring) StoreDir() string { return filepath.Join(r.Dir, storeDir) }

// Server returns the rendezvous' keys.
func (r *Keyring) Server() (*ServerKeys, error) {
	if r.keys.Server == nil {
		return nil, r.lacks(Server)
	}
	return r.keys.Server, nil
}

// Generation is that of the credentials that Ticket makes, or 0 if it makes none.
func (r *Keyring) Generation() uint64 {
	if r.keys.Renderer == nil {
		return 0
	}
	return r.keys.Renderer.Generation
}

// OwnerName is the operator who holds the server's keys.
const OwnerName = "owner"

// Operator returns the certificate that operators' commands present.
func (r *Keyring) Operator(now time.Time) (*tls.Certificate, error) {
	pair := r.keys.Operator
	if r.keys.Server != nil {
		// It lives in this process's memory only, so it need not end.
		own, err := r.issueOperator(OwnerName, now, 0)
		if err != nil {
			return nil, err
		}
		pair = &own
	}
	if pair == nil {
		return nil, r.lacks(Operator)
	}
	return pair.TLS()
}

// OperatorClient calls the rendezvous with that certificate.
func (r *Keyring) OperatorClient(urls []string, now time.Time) (*client.Client, error) {
	if len(urls) == 0 {
		return nil, manifests.Inputf("rendezvous.urls is empty and kiln serve has not run from %s; add the rendezvous' URL to the manifest", r.Dir)
	}
	cert, err := r.Operator(now)
	if err != nil {
		return nil, err
	}
	return client.New(urls, r.Pin(), cert)
}

func (r *Keyring) issueOperator(name string, now time.Time, life time.Duration) (pki.Pair, error) {
	ca, err := pki.ParseAuthority(r.keys.Server.CA)
	if err != nil {
		return pki.Pair{}, err
	}
	return ca.Issue(pki.Leaf{Name: name, Group: pki.GroupOperators, Client: true, Life: life}, now)
}

// SetRenderKey makes Ticket use a newer generation.
func (r *Keyring) SetRenderKey(key protocol.RenderKey) error {
	return r.update(func(k *keys) error {
		if k.Renderer == nil || k.Renderer.Generation < key.Generation {
			k.Renderer = &key
		}
		return nil
	})
}

// MarkFormed sets ServerKeys.Formed.
func (r *Keyring) MarkFormed() error {
	return r.update(func(k *keys) error {
		if k.Server == nil {
			return r.lacks(Server)
		}
		k.Server.Formed = true
		return nil
	})
}

func (r *Keyring) lacks(p Part) error {
	return manifests.Inputf("the state in %s has no %s's credentials; run kiln state export --as %[2]s where they are, and kiln state import here", r.Dir, p)
}

func (r *Keyring) read() error {
	path := filepath.Join(r.Dir, keysFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if r.keys, r.ca, err = decodeKeys(data); err != nil {
		return manifests.Inputf("reading %s: %w", path, err)
	}
	return nil
}

// update changes the keys under a lock. They are zero if there are none yet.
func (r *Keyring) update(change func(*keys) error) error {
	if err := os.MkdirAll(r.Dir, 0o700); err != nil {
		return fmt.Errorf("making the state folder: %w", err)
	}
	lock := flock.New(filepath.Join(r.Dir, lockFile))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("locking the state folder: %w", err)
	}
	defer lock.Close()

	var k keys
	switch err := r.read(); {
	case err == nil:
		k = r.keys
	case !errors.Is(err, fs.ErrNotExist):
		return err
	default:
		// The folder may have been there, open to others.
		if err := os.Chmod(r.Dir, 0o700); err != nil {
			return fmt.Errorf("making the state folder private: %w", err)
		}
	}
	if err := change(&k); err != nil {
		return err
	}
	data, err := k.encode()
	if err != nil {
		return err
	}
	if r.keys, r.ca, err = decodeKeys(data); err != nil {
		return fmt.Errorf("changing the state in %s: %w", r.Dir, err)
	}
	return r.write(keysFile, data)
}

func (r *Keyring) write(name string, data []byte) error {
	path := filepath.Join(r.Dir, name)
	if err := replace(path, data); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

func replace(path string, data []byte) error {
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // The write's own error matters more.
	// A command run with sudo must not lock the service's user out of its keys.
	if folder, err := os.Stat(filepath.Dir(path)); err == nil && os.Geteuid() == 0 {
		if owner, ok := folder.Sys().(*syscall.Stat_t); ok && owner.Uid != 0 {
			if err := file.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
				return err
			}
		}
	}
	if _, err := file.Write(data); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
