package lab

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const rendezvousName = "rendezvous"

// Options are what a lab is made from.
type Options struct {
	Manifest manifests.Manifest
	// Image is the path of the raw disk for VMs, and of the root for containers.
	Image string
	// RootDigest identifies the image, whatever its format.
	RootDigest string
	// Kubectl is the image's own, since the host may have none.
	Kubectl  io.Reader
	Platform Platform
	Internet bool
	// Ignition lists the roles that boot from Ignition.
	Ignition []string
	// Members is the number of the rendezvous' processes.
	Members   int
	Lease     time.Duration
	CPUs      int
	MemoryMiB int
}

// Origin is the digest of the manifest and the image.
func (o Options) Origin() (string, error) {
	o.Manifest.Secrets, o.Manifest.Objects = nil, nil
	text, err := json.Marshal(o.Manifest)
	return fmt.Sprintf("sha256:%x", sha256.Sum256(append(text, o.RootDigest...))), err
}

// Create makes a lab's folder, whole or not at all, and starts nothing. It also
// returns what the lab changes in the manifest.
func Create(stateDir string, o Options, now time.Time) (*Lab, []Override, error) {
	if err := Remove(stateDir, nil); err != nil {
		return nil, nil, err
	}
	l, err := plan(o)
	if err != nil {
		return nil, nil, err
	}
	l.Dir = filepath.Join(stateDir, scratch)
	overrides, err := l.populate(o, now)
	if err == nil {
		err = os.Rename(l.Dir, filepath.Join(stateDir, folder))
	}
	if err != nil {
		return nil, nil, errors.Join(err, Remove(stateDir, nil))
	}
	l, err = Find(stateDir)
	return l, overrides, err
}

func plan(o Options) (*Lab, error) {
	gateway, err := chooseGateway(o.Manifest.Cluster.Network)
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(1 + 2*o.Members)
	if err != nil {
		return nil, err
	}
	l := &Lab{
		Version: version, ID: strings.ToLower(rand.Text()[:12]), Platform: o.Platform, Network: Network{gateway, o.Internet},
		API: ports[0], Lease: o.Lease, CPUs: o.CPUs, MemoryMiB: o.MemoryMiB, Ignition: o.Ignition,
		Doors: slices.Contains(o.Manifest.Image.Layers, manifests.RendezvousLayer), Unhosted: o.Manifest.Rendezvous.Hosted && o.Members > 0,
	}
	for i := range o.Members {
		m := Member{rendezvousName, uint16(protocol.RendezvousPort + i), ports[1+2*i], ports[2+2*i]}
		if o.Members > 1 {
			m.Name = fmt.Sprintf("%s-%d", rendezvousName, i+1)
		}
		l.Rendezvous = append(l.Rendezvous, m)
	}
	for _, machine := range o.Manifest.Machines() {
		if _, err := l.place(machine); err != nil {
			return nil, err
		}
	}
	return l, nil
}

func (l *Lab) populate(o Options, now time.Time) (overrides []Override, err error) {
	if err := os.MkdirAll(l.Path("consoles"), 0o700); err != nil {
		return nil, err
	}
	if l.Origin, err = o.Origin(); err != nil {
		return nil, err
	}
	if err := linkOrCopy(o.Image, l.ImagePath()); err != nil {
		return nil, err
	}
	if err := writeFrom(o.Kubectl, l.KubectlPath(), 0o700); err != nil {
		return nil, err
	}
	m, overrides := l.Adapt(o.Manifest)
	if m, err = l.SaveManifest(m); err != nil {
		return nil, err
	}
	ring, err := l.makeKeys(m, now)
	if err != nil {
		return nil, err
	}
	for i, machine := range m.Machines() {
		if err := l.render(l.Nodes[i], ring, m, machine); err != nil {
			return nil, err
		}
	}
	return overrides, l.save()
}

// Served returns what the lab's rendezvous would serve if it were started on m.
// That is m with the overrides, in the one spelling that reading a file gives it.
func (l *Lab) Served(m manifests.Manifest) (manifests.Manifest, error) {
	adapted, _ := l.Adapt(m)
	served, _, err := reread(adapted)
	served.Secrets, served.Objects = m.Secrets, m.Objects
	return served, err
}

// SaveManifest validates and stores a manifest that has the lab's overrides.
func (l *Lab) SaveManifest(m manifests.Manifest) (manifests.Manifest, error) {
	m, data, err := reread(m)
	if err != nil {
		return m, err
	}
	return m, l.write(manifestFile, append(data, '\n'))
}

// reread writes a manifest without its secrets, and reads it back.
func reread(m manifests.Manifest) (manifests.Manifest, []byte, error) {
	m.Secrets, m.Objects = nil, nil
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return m, nil, err
	}
	doc, err := manifests.ParseInUse("the lab's copy of the manifest", data)
	return doc.Manifest, data, err
}

// makeKeys gives every member of the rendezvous a state folder with the same keys.
func (l *Lab) makeKeys(m manifests.Manifest, now time.Time) (*keyring.Keyring, error) {
	ring, err := keyring.Open(l.StateDir(), m, now)
	if err != nil {
		return nil, err
	}
	keys, err := ring.ExportServer()
	for _, member := range l.Rendezvous[min(len(l.Rendezvous), 1):] {
		if err == nil {
			_, _, err = keyring.Import(l.Home(member.Name), "", keys)
		}
	}
	return ring, err
}

// linkOrCopy may link because a build replaces its outputs and never writes into them.
func linkOrCopy(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	return writeFrom(in, to, 0o600)
}

func writeFrom(r io.Reader, path string, mode os.FileMode) error {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, r)
	return errors.Join(err, out.Close())
}
