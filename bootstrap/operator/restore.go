package operator

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// BackupFile is a backup that has been read to its end, and is sound.
type BackupFile struct {
	backup.Contents

	checksum string
	file     io.ReadSeeker
	key      backup.Key
}

// OpenBackup checks the whole file. A restore reads it again.
func OpenBackup(file io.ReadSeeker, with backup.Key) (BackupFile, error) {
	contents, checksum, err := backup.Verify(file, with)
	return BackupFile{contents, checksum, file, with}, err
}

func (b BackupFile) snapshot() (io.Reader, error) {
	if _, err := b.file.Seek(0, io.SeekStart); err != nil {
		return nil, manifests.Inputf("the backup is read twice, so it must be a plain file: %w", err)
	}
	_, snapshot, err := backup.Open(b.file, b.key)
	return snapshot, err
}

// Seed is a backup's records, made ready to fill an empty store.
type Seed struct {
	// Lost names the machines that are given up, and Kept counts the others.
	Lost  []string
	Kept  int
	Notes []string
	// Write puts it into a state folder, and returns where it has moved that folder's store, if there was one.
	Write func(ring *keyring.Keyring, checksum string, snapshot io.Reader, now time.Time) (aside string, err error)

	// Records and the Manifest in them are for a rendezvous that is hosted. Admits says why a control plane may not have them.
	Records  map[string][]byte
	Manifest manifests.Manifest
	Admits   func(time.Time, protocol.Hello) error
}

func (s Seed) put(ring *keyring.Keyring, checksum string, snapshot io.Reader, report Reporter) error {
	aside, err := s.Write(ring, checksum, snapshot, time.Now())
	if aside != "" {
		report.send(StoreSetAside{aside})
	}
	return err
}

// StateFolder is that of one member of the rendezvous.
type StateFolder struct {
	Dir      string
	HasStore bool
	// Busy says why its store cannot be set aside now.
	Busy error
}

// RestoreOptions say where a backup is to go.
type RestoreOptions struct {
	Folders []StateFolder
	// Manifest, if there is one, says whether the rendezvous is hosted and where, in place of the one in the backup.
	Manifest *manifests.Manifest
	// RendezvousOnly is for a cluster that still runs.
	RendezvousOnly bool
	// NewSeed is the rendezvous' part, since only it can read its records. It changes nothing.
	NewSeed func(now time.Time, records map[string][]byte, snapshot *protocol.Restore, generation uint64) (Seed, error)
}

// RestorePlan is what Restore will do.
type RestorePlan struct {
	backup.Header
	Steps []string `json:"steps"`
	Notes []string `json:"notes,omitempty"`
	// Hosted means that the plan is for RestoreHosted, with the control planes at the URLs.
	Hosted bool     `json:"hosted,omitempty"`
	URLs   []string `json:"-"`
	// Blocked is what Restore will refuse with. A plan is made all the same, since that tests the backup.
	Blocked error `json:"-"`

	from    BackupFile
	options RestoreOptions
	seed    Seed
}

// PlanRestore refuses a folder that holds another cluster's keys.
func PlanRestore(from BackupFile, o RestoreOptions) (p RestorePlan, err error) {
	p = RestorePlan{Header: from.Header, from: from, options: o}
	generation, err := keyring.GenerationOf(from.Keys)
	if err != nil {
		return p, err
	}
	for _, folder := range o.Folders {
		switch ring, err := keyring.Load(folder.Dir, manifests.Manifest{}); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return p, err
		case ring.Pin() != p.Pin:
			return p, manifests.Inputf("the backup has the pin %s, but %s holds other state, with the pin %s; restore into another folder with --state", p.Pin, folder.Dir, ring.Pin())
		default:
			generation = max(generation, ring.Generation())
		}
		if folder.Busy != nil {
			p.Blocked, p.Notes = cmp.Or(p.Blocked, folder.Busy), append(p.Notes, "A restore would be refused now: "+folder.Busy.Error())
		}
		if folder.HasStore {
			p.Steps = append(p.Steps, "set aside the store in "+folder.Dir+", under another name")
		}
		p.Steps = append(p.Steps, "put the rendezvous' keys and records into "+folder.Dir)
	}
	snapshot := &protocol.Restore{ID: from.checksum, Size: p.SnapshotSize, Taken: p.Taken}
	if o.RendezvousOnly {
		snapshot = nil
	}
	if p.seed, err = o.NewSeed(time.Now(), from.Records, snapshot, generation); err != nil {
		return p, manifests.Inputf("%w", err)
	}
	m := o.Manifest
	if m == nil || m.Rendezvous.Hosted && len(manifests.OperatorURLs(*m)) == 0 {
		m = &p.seed.Manifest
	}
	if m.Rendezvous.Hosted {
		p.Hosted, p.URLs = true, manifests.OperatorURLs(*m)
		p.Steps = []string{
			"put the rendezvous' keys into " + o.Folders[0].Dir,
			fmt.Sprintf("wait for the control planes (%d), and give them the keys and the backup", p.seed.Manifest.Count(manifests.ControlPlane)),
		}
	}
	if p.Notes = append(p.Notes, p.seed.Notes...); snapshot != nil {
		p.Steps = append(p.Steps,
			"give up "+strings.Join(p.seed.Lost, ", ")+": the restore waits until they are off, and one that returns later stops itself and keeps its disk",
			"admit fresh machines in their places, and start etcd on them from the snapshot")
	} else {
		p.Steps = append(p.Steps, "leave settings and add-ons as they run, until the next kiln apply")
	}
	p.Steps = append(p.Steps, fmt.Sprintf("take back the machines that are kept (%d), as they call", p.seed.Kept))
	return p, nil
}

// Restore fills the state folders, for the rendezvous' next start. After an interruption it can be run again.
func Restore(p RestorePlan, report Reporter) (err error) {
	if p.Blocked != nil {
		return p.Blocked
	}
	for _, folder := range p.options.Folders {
		var snapshot io.Reader
		if !p.options.RendezvousOnly {
			if snapshot, err = p.from.snapshot(); err != nil {
				return err
			}
		}
		ring, _, err := keyring.Import(folder.Dir, p.Pin, p.from.Keys)
		if err != nil {
			return err
		}
		if err := p.seed.put(ring, p.from.checksum, snapshot, report); err != nil {
			return err
		}
	}
	return nil
}
