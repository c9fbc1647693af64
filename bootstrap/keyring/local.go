package keyring

import (
	"os"
	"path/filepath"
	"strings"
)

const localFile = "url"

// SetLocalURL notes where a rendezvous that runs from this folder listens.
func (s *Keyring) SetLocalURL(url string) error { return s.write(localFile, []byte(url+"\n")) }

// LocalURL is where a rendezvous last listened on this machine, or "". Commands
// try it first, since the manifest's URLs are the nodes' way there.
func (s *Keyring) LocalURL() string {
	data, err := os.ReadFile(filepath.Join(s.Dir, localFile))
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(data))
}
