package hosted

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/manifests"
)

// The folders in Host.Dir. A state folder is made as draft, counts from when it is next, and is served as current.
// The one that it replaces is kept as former.
const (
	draftDir   = "draft"
	nextDir    = "next"
	currentDir = "state"
	formerDir  = "former"

	recordFile    = "host.json"
	recordVersion = 1
)

// record is what a state folder on a control plane holds beside the keys and the store.
type record struct {
	// Version is zero until the machine has the keys.
	Version  int               `json:"version"`
	Founding protocol.Founding `json:"founding,omitzero"`
	// Member is nil for a relay. Its Seats go once the store has started, so that a store that is lost is never made anew.
	Member *store.Hosted `json:"member,omitempty"`
	// Manifest is kept until the store has it.
	Manifest *manifests.Manifest `json:"manifest,omitempty"`
	Lease    time.Duration       `json:"lease,omitempty"`
	// Formed means that the folder has been told that the cluster exists.
	Formed bool `json:"formed,omitempty"`
}

type folder string

func (f folder) path(name ...string) string { return filepath.Join(string(f), filepath.Join(name...)) }

func (f folder) write(dir string, r record) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err == nil {
		_, err = host.WriteFile(f.path(dir, recordFile), data, 0o600)
	}
	return err
}

func (f folder) read() (r record, err error) {
	path := f.path(currentDir, recordFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err == nil && r.Version > recordVersion {
		err = fmt.Errorf("%w: it is %d, and this image reads up to %d", store.ErrSchema, r.Version, recordVersion)
	}
	if err != nil {
		return r, fmt.Errorf("reading %s: %w", path, err)
	}
	return r, nil
}

// prepare makes the next state folder, whole or not at all. fill, if set, adds to it.
func (f folder) prepare(pin string, keys []byte, r record, fill func(*keyring.Keyring) error) error {
	if err := os.RemoveAll(f.path(draftDir)); err != nil {
		return err
	}
	ring, _, err := keyring.Import(f.path(draftDir), pin, keys)
	if err == nil {
		_, err = ring.Server()
	}
	if err == nil && fill != nil {
		err = fill(ring)
	}
	if err == nil {
		err = f.write(draftDir, r)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(f.path(draftDir)))
	}
	return f.rename(draftDir, nextDir)
}

// advance makes the next state folder the current one. Nothing may run from that.
func (f folder) advance() error {
	if host.Exists(f.path(currentDir)) {
		if err := errors.Join(os.RemoveAll(f.path(formerDir)), f.rename(currentDir, formerDir)); err != nil {
			return err
		}
	}
	return f.rename(nextDir, currentDir)
}

func (f folder) rename(from, to string) error {
	if err := os.Rename(f.path(from), f.path(to)); err != nil {
		return err
	}
	return host.Flush(string(f))
}
