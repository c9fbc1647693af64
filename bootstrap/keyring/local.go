package keyring

import (
	"os"
	"path/filepath"
	"strings"
)

const localFile = "url"

// SetLocalURL notes where a rendezvous that runs from this folder listens.
func (r *Keyring) SetLocalURL(url string) error { return r.write(localFile, []byte(url+"\n")) }

// LocalURL is where a rendezvous last listened on this machine, or "". Commands
// try it first, since the manifest's URLs are the nodes' way there.
func (r *Keyring) LocalURL() string {
	data, _ := os.ReadFile(filepath.Join(r.Dir, localFile))
	return strings.TrimSpace(string(data))
}
