//go:build e2e || vm

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/format/squashfs"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
)

var (
	// Programs name the armour's first line too; a key has a body after it.
	privateKey = regexp.MustCompile(`^PRIVATE KEY( BLOCK)?-----\s+([\w-]+: .*\s+)*[A-Za-z0-9+/]{40}`)
	// identity is what must differ between two machines or two clusters.
	identity = regexp.MustCompile(`/(machine-id|ssh_host_[^/]*|authorized_keys[^/]*|random-seed|credential\.secret|id_(rsa|ecdsa|ed25519))$` +
		`|^/etc/hostname$|^/(etc/kubernetes|etc/kiln|var/lib/(kiln|etcd|kubelet|cloud)|var/log)/`)
)

// secretsIn returns the paths of the files that hold a secret or a machine's identity.
func secretsIn(t *testing.T, p *harness.Project, cluster string) (found []string) {
	t.Helper()
	p.Run("build")
	f, err := os.Open(p.Path("out", cluster+".root.squashfs"))
	harness.Must(t, err)
	defer f.Close()
	root, err := squashfs.Open(f)
	harness.Must(t, err)
	for _, e := range root.Entries() {
		if e.Kind != tree.File {
			continue
		}
		content := bytesOf(t, e)
		// GnuTLS carries the published keys of its own self-tests.
		key := holdsKey(content) && !strings.Contains(e.Path, "/libgnutls.so")
		if key || identity.MatchString(e.Path) || holdsPassword(e.Path, string(content)) || bytes.Contains(content, []byte(cluster)) {
			found = append(found, e.Path)
		}
	}
	return found
}

func holdsKey(content []byte) bool {
	for {
		i := bytes.Index(content, []byte("PRIVATE KEY"))
		if i < 0 || privateKey.Match(content[i:]) {
			return i >= 0
		}
		content = content[i+1:]
	}
}

func holdsPassword(name, text string) bool {
	for line := range strings.Lines(text) {
		switch name {
		case "/etc/shadow", "/etc/gshadow", "/etc/passwd", "/etc/group":
			if !slices.Contains([]string{"!*", "x"}, strings.Split(line, ":")[1]) {
				return true
			}
		case "/etc/iscsi/initiatorname.iscsi":
			if strings.HasPrefix(line, "InitiatorName=") {
				return true
			}
		default:
			return false
		}
	}
	return false
}

func imageHoldsNoSecret(t *testing.T, layers []string) {
	const cluster = "name-of-one-cluster"
	all, err := json.Marshal(layers)
	harness.Must(t, err)
	manifest := fmt.Sprintf("apiVersion: kiln/v1\nname: %s\nrendezvous: {urls: ['https://%[1]s.test']}\nimage:\n  layers: %s\n", cluster, all)

	p := harness.New(t, manifest)
	// The cluster's secrets exist beside the manifest while the image is built.
	p.Run("render", "--role", "control-plane")
	if found := secretsIn(t, p, cluster); len(found) > 0 {
		t.Errorf("secrets in %q", found)
	}

	t.Run("the search finds what is planted", func(t *testing.T) {
		planted := []manifests.File{
			{Path: "/etc/machine-id", Content: strings.Repeat("0", 32)},
			{Path: "/etc/shadow", Content: "root::::::::\n"},
			{Path: "/etc/ssh/ssh_host_rsa_key.pub"},
			{Path: "/opt/cluster", Content: cluster},
			{Path: "/opt/key", Content: "-----BEGIN EC PRIVATE KEY-----\n" + strings.Repeat("A", 64)},
		}
		var want []string
		for i := range planted {
			planted[i].Mode, want = "0600", append(want, planted[i].Path)
		}
		files, err := json.Marshal(planted)
		harness.Must(t, err)
		if found := secretsIn(t, harness.New(t, fmt.Sprintf("%s  files: %s\n", manifest, files)), cluster); !slices.Equal(found, want) {
			t.Errorf("found %q, want %q", found, want)
		}
	})
}
