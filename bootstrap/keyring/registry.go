package keyring

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
)

const registryCALife = 10 * 365 * 24 * time.Hour

// RegistryCA returns the CA of kiln bundle serve, which it makes once, and the path of its
// certificate. It is not the cluster's: the machine that serves need hold no other key.
func RegistryCA(dir string, now time.Time) (ca pki.Pair, path string, err error) {
	folder := filepath.Join(dir, "registry")
	path = filepath.Join(folder, "ca.crt")
	if _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) {
		// Of two that start at once, the second finds the folder taken and reads the first one's.
		if err := makeRegistryCA(folder, now); err != nil && !errors.Is(err, fs.ErrExist) {
			return ca, path, err
		}
	}
	certificate, errCertificate := os.ReadFile(path)
	key, errKey := os.ReadFile(filepath.Join(folder, "ca.key"))
	return pki.Pair{Certificate: string(certificate), Key: string(key)}, path, errors.Join(errCertificate, errKey)
}

func makeRegistryCA(folder string, now time.Time) error {
	ca, err := pki.NewAuthority("kiln bundle serve", now, registryCALife)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(folder), 0o700)
	}
	if err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(folder), ".registry")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	for name, text := range map[string]string{".gitignore": "*\n", "ca.crt": ca.Certificate, "ca.key": ca.Key} {
		if err := replace(filepath.Join(draft, name), []byte(text)); err != nil {
			return err
		}
	}
	return os.Rename(draft, folder)
}
