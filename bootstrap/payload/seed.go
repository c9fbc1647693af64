package payload

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/builder/osimage/fat"
	"github.com/kiln/kiln/manifests"
)

// Meta is a seed's meta-data.
type Meta struct {
	// InstanceID tells cloud-init that user-data is new to the machine. If it is
	// empty it is derived from the user-data, so that changed user-data is applied.
	InstanceID string
	// Hostname may be empty.
	Hostname string
	// Early has cloud-init take in the user-data before the network is up. Without
	// it, a machine that no DHCP server answers waits two minutes for one.
	Early bool
}

func (m Meta) instanceID(userData []byte) string {
	if m.InstanceID != "" {
		return m.InstanceID
	}
	sum := sha256.Sum256(userData)
	return fmt.Sprintf("kiln-%x", sum[:8])
}

func (m Meta) mode() string {
	if m.Early {
		return "local"
	}
	return ""
}

// MetaData returns the meta-data file that goes beside userData in a NoCloud seed.
func MetaData(userData []byte, meta Meta) ([]byte, error) {
	data, err := yaml.Marshal(struct {
		InstanceID quoted `yaml:"instance-id"`
		Hostname   quoted `yaml:"local-hostname,omitempty"`
		Mode       string `yaml:"dsmode,omitempty"`
	}{quoted(meta.instanceID(userData)), quoted(meta.Hostname), meta.mode()})
	if err != nil {
		return nil, fmt.Errorf("encoding meta-data: %w", err)
	}
	return data, nil
}

// WriteSeed writes a NoCloud seed disk, as WriteFile writes a file.
func WriteSeed(path string, userData []byte, meta Meta) error {
	disk, err := noCloudDisk(userData, meta)
	if err != nil {
		return err
	}
	return WriteFile(path, disk)
}

func noCloudDisk(userData []byte, meta Meta) ([]byte, error) {
	metaData, err := MetaData(userData, meta)
	if err != nil {
		return nil, err
	}
	return seedDisk("CIDATA", map[string][]byte{"/meta-data": metaData, "/user-data": userData})
}

// configDrive is OpenStack's seed disk.
func configDrive(userData []byte, meta Meta) ([]byte, error) {
	type properties struct {
		Mode string `json:"dsmode,omitempty"`
	}
	metaData, err := json.Marshal(struct {
		UUID     string     `json:"uuid"`
		Hostname string     `json:"hostname,omitempty"`
		Meta     properties `json:"meta"`
	}{meta.instanceID(userData), meta.Hostname, properties{meta.mode()}})
	if err != nil {
		return nil, fmt.Errorf("encoding meta_data.json: %w", err)
	}
	return seedDisk("CONFIG-2", map[string][]byte{"/openstack/latest/meta_data.json": metaData, "/openstack/latest/user_data": userData})
}

func seedDisk(label string, files map[string][]byte) ([]byte, error) {
	disk, err := fat.Floppy(label, files)
	if errors.Is(err, fat.ErrFull) {
		return nil, manifests.Inputf("the user-data is too large for a seed disk of 1 MiB; give the machine fewer SSH keys")
	}
	return disk, err
}
