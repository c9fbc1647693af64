// Package preloaded keeps the images that came from no registry open to every pod.
//
// The kubelet asks for credentials for any image that it has a record of pulling, and counts a pull that merely
// hangs. Its allowlist goes by repository, so it would open tags that were pulled with a Secret and close images
// that are loaded later. A record that says "open" goes by the image's ID, and outranks a pull in flight.
package preloaded

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

const (
	// ownTime marks Kiln's records.
	ownTime = "1970-01-01T00:00:01Z"
	open    = `{"nodePodsAccessible":true}`
)

// Records is the kubelet's root folder.
type Records string

// pulledRecord is the kubelet's ImagePulledRecord.
type pulledRecord struct {
	Kind        string                     `json:"kind"`
	APIVersion  string                     `json:"apiVersion"`
	Updated     string                     `json:"lastUpdatedTime"`
	ImageRef    string                     `json:"imageRef"`
	Credentials map[string]json.RawMessage `json:"credentialMapping"`
}

func (r Records) path(name string) string { return string(r) + "/image_manager/pulled/sha256-" + name }

// Uncache makes the kubelet that starts next look on the disk for a record that it lacks. It does so only while
// it cannot read them all, and would otherwise have to restart for each image that is loaded.
func (r Records) Uncache() error {
	_, err := host.WriteFile(r.path("unreadable-on-purpose"), []byte("With this here, the kubelet sees the records that kiln-boot adds.\n"), 0o600)
	return err
}

// wanted is false if the kubelet has been given a policy of its own.
func wanted(kubeletConfig []byte) bool {
	var config struct {
		Policy yaml.Node `yaml:"imagePullCredentialsVerificationPolicy"`
	}
	_ = yaml.Unmarshal(kubeletConfig, &config) // The kubelet says what is wrong with it.
	return config.Policy.Value == "" || config.Policy.Value == "NeverVerifyPreloadedImages"
}

// open lets every pod use an image under these names. stale means that the kubelet may hold the record as it was.
func (r Records) open(id string, names []string, apiVersion string) (stale bool, err error) {
	path := r.path(fmt.Sprintf("%x", sha256.Sum256([]byte(id))))
	var record pulledRecord
	text, _ := os.ReadFile(path)
	had := json.Unmarshal(text, &record) == nil && record.ImageRef == id
	if !had {
		record = pulledRecord{Kind: "ImagePulledRecord", APIVersion: apiVersion, Updated: ownTime, ImageRef: id}
	}
	if record.Credentials == nil {
		record.Credentials = map[string]json.RawMessage{}
	}
	changed := false
	for _, name := range names {
		for _, spelling := range spellings(name) {
			changed = changed || string(record.Credentials[spelling]) != open
			record.Credentials[spelling] = json.RawMessage(open)
		}
	}
	if !changed {
		return false, nil
	}
	if text, err = json.Marshal(record); err == nil {
		_, err = host.WriteFile(path, text, 0o600)
	}
	return had, err
}

// withdraw deletes Kiln's records.
func (r Records) withdraw() (stale bool, err error) {
	paths, err := filepath.Glob(r.path("*"))
	for _, path := range paths {
		var record pulledRecord
		if text, _ := os.ReadFile(path); json.Unmarshal(text, &record) == nil && record.Updated == ownTime {
			stale, err = true, errors.Join(err, host.Remove(path))
		}
	}
	return stale, err
}

// spellings are the ways in which a pod can write an image's repository, which the kubelet compares as text.
func spellings(name string) []string {
	name, _, _ = strings.Cut(name, "@")
	if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
		name = name[:colon]
	}
	// An image's ID reads as a tag of this repository.
	all := []string{"sha256", name}
	if path, ok := strings.CutPrefix(name, "docker.io/"); ok {
		all = append(all, path, "index.docker.io/"+path)
		if short, ok := strings.CutPrefix(path, "library/"); ok {
			all = append(all, short, "docker.io/"+short, "index.docker.io/"+short)
		}
	}
	return all
}
