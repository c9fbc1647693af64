package sshd

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/test/must"
)

const (
	first  = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
	second = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4g"
)

// machine notes the commands that change something, and fails those that begin with broken.
type machine struct {
	*Server
	t                   *testing.T
	config, broken, did string
}

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, Server: &Server{root: t.TempDir()}}
	m.run = func(_ context.Context, args ...string) ([]byte, error) {
		if args[0] == m.broken {
			return nil, errors.New("broken")
		}
		if args[0] != Program {
			m.did += args[1] + " " + args[2] + "; "
		}
		files := ".ssh/authorized_keys"
		if host.Exists(filepath.Join(m.root, dropIn)) {
			files = keysDir + "/%u"
		}
		return []byte("permitrootlogin no\ntrustedusercakeys none\nauthorizedkeysfile " + files + "\n" + m.config), nil
	}
	m.put("etc/passwd", "root:x:0:0::/root:/bin/sh\nkiln:x:1000:1000::/home/kiln:/bin/sh\nops:x:1001:1001::/home/ops:/bin/sh\n")
	m.put("run/systemd/users/1000", "")
	return m
}

func (m *machine) put(path, text string) {
	must.Get(host.WriteFile(filepath.Join(m.root, path), []byte(text), 0o600))
}

func (m *machine) want(logins map[string][]string, did string) {
	m.t.Helper()
	m.did = ""
	if err := m.Ensure(m.t.Context(), logins); (err != nil) != (m.broken != "") || m.did != did {
		m.t.Errorf("it did %q (%v), want %q", m.did, err, did)
	}
}

func TestKeysFollowTheManifest(t *testing.T) {
	m := newMachine(t)
	m.put("root/.ssh/authorized_keys", first)
	m.put("home/kiln/.ssh/authorized_keys", "# none yet\n")
	m.want(nil, "")
	if err := m.RequireKey(t.Context()); !errors.Is(err, errNoKey) {
		t.Errorf("without a key: %v", err)
	}
	m.put("home/kiln/.ssh/authorized_keys", first+" from user-data\n")
	must.Do(m.RequireKey(t.Context()))
	m.want(nil, "reload-or-restart ssh.service; ")
	m.want(map[string][]string{"kiln": {first}, "ops": {second}, "../../passwd": {first}}, "reload-or-restart ssh.service; ")
	m.want(map[string][]string{"kiln": {first + " renamed", second}}, "start ssh.service; ")
	if files := must.Get(os.ReadDir(filepath.Join(m.root, keysDir))); len(files) != 1 || !strings.HasPrefix(string(must.Get(os.ReadFile(filepath.Join(m.root, "etc/passwd")))), "root") {
		t.Errorf("the files are %v", files)
	}

	m.broken = "loginctl"
	m.want(map[string][]string{"kiln": {second}}, "start ssh.service; ")
	m.broken = ""
	m.want(map[string][]string{"kiln": {second}}, "start ssh.service; terminate-user 1000; ")
	m.want(map[string][]string{"kiln": nil}, "stop ssh.service; reset-failed ssh.service*; terminate-user 1000; ")
	m.config = "trustedusercakeys /etc/ssh/ca.pub\n"
	m.want(map[string][]string{"kiln": nil}, "start ssh.service; ")
}

func TestAKeyOfOldUserDataEndsAtEnrolment(t *testing.T) {
	m := newMachine(t)
	m.put("home/kiln/.ssh/authorized_keys", first)
	m.want(map[string][]string{"kiln": {second}}, "reload-or-restart ssh.service; terminate-user 1000; ")
}
