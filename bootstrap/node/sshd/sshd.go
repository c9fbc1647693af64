// Package sshd makes the manifest's SSH keys the only ones that work, and has sshd listen only while there is one.
package sshd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// Program is missing from an image whose layers have dropped it.
const Program = "/usr/sbin/sshd"

const (
	unit = "ssh.service"
	// keysDir has a file for each account. With dropIn, sshd looks there in place of the homes, which user-data fills once.
	keysDir = "/etc/ssh/authorized_keys"
	// dropIn sorts late, since the first value of a setting counts.
	dropIn = "/etc/ssh/sshd_config.d/90-kiln-keys.conf"
)

// accountName is also fit to name a file.
var accountName = regexp.MustCompile(`^\w[\w.@-]*$`)

var errNoKey = errors.New("no account has an SSH key, so sshd does not listen; add one to sshKeys, and run kiln apply")

// Server is the machine's sshd.
type Server struct {
	root string
	run  func(ctx context.Context, args ...string) ([]byte, error)

	// loaded means that sshd has read dropIn as it is.
	loaded bool
	// logOut holds the ids of the accounts whose sessions have yet to end.
	logOut []string
}

// Installed returns that of this machine.
func Installed() *Server {
	return &Server{root: "/", run: func(ctx context.Context, args ...string) ([]byte, error) { return host.Command{Args: args}.Output(ctx) }}
}

// RequireKey fails unless somebody could log in.
func (s *Server) RequireKey(ctx context.Context) error {
	a, err := s.access(ctx)
	if err == nil && !a.any() {
		return errNoKey
	}
	return err
}

// Ensure gives each account its keys, and ends the sessions of one that has lost a key. Until
// the machine has enrolled there are no logins, and the keys from its user-data hold.
func (s *Server) Ensure(ctx context.Context, logins map[string][]string) error {
	before, err := s.access(ctx)
	if err != nil {
		return err
	}
	errWrite := s.write(logins)
	now, err := s.access(ctx)
	if err != nil {
		return err
	}
	for l := range before.logins {
		if !now.logins[l] && !slices.Contains(s.logOut, l.uid) {
			s.logOut = append(s.logOut, l.uid)
		}
	}
	switch {
	case now.any() && !s.loaded:
		_, err = s.run(ctx, "systemctl", "reload-or-restart", unit)
		s.loaded = err == nil
	case now.any():
		_, err = s.run(ctx, "systemctl", "start", unit)
	// Earlier, that would cancel the start that waits for cloud-init's keys.
	case logins != nil:
		if _, err = s.run(ctx, "systemctl", "stop", unit); err == nil {
			// A stop in the middle of the unit's start counts as its failure. A pattern may also match no loaded unit.
			_, err = s.run(ctx, "systemctl", "reset-failed", unit+"*")
		}
	}
	errs := []error{errWrite, err}
	s.logOut = slices.DeleteFunc(s.logOut, func(uid string) bool {
		var err error
		// logind refuses an account that is not logged in.
		if host.Exists(filepath.Join(s.root, "run/systemd/users", uid)) {
			_, err = s.run(ctx, "loginctl", "terminate-user", uid)
		}
		errs = append(errs, err)
		return err == nil
	})
	return errors.Join(errs...)
}

func (s *Server) write(logins map[string][]string) error {
	if logins == nil {
		return nil
	}
	dir := filepath.Join(s.root, keysDir)
	var errs []error
	files, _ := os.ReadDir(dir) // The first WriteFile makes it.
	for _, file := range files {
		if len(logins[file.Name()]) == 0 {
			errs = append(errs, host.Remove(filepath.Join(dir, file.Name())))
		}
	}
	for _, account := range slices.Sorted(maps.Keys(logins)) {
		if keys := logins[account]; len(keys) > 0 && accountName.MatchString(account) {
			// sshd reads it as that account.
			_, err := host.WriteFile(filepath.Join(dir, account), []byte(strings.Join(keys, "\n")+"\n"), 0o644)
			errs = append(errs, err)
		}
	}
	changed, err := host.WriteFile(filepath.Join(s.root, dropIn), []byte("# kiln-boot writes these from the manifest.\nAuthorizedKeysFile "+keysDir+"/%u\n"), 0o644)
	s.loaded = s.loaded && !changed
	return errors.Join(append(errs, err)...)
}

// login is a key of an account.
type login struct{ uid, key string }

// access is who can log in.
type access struct {
	logins map[login]bool
	// outside means that a certificate authority or a program vouches for more.
	outside bool
}

func (a access) any() bool { return a.outside || len(a.logins) > 0 }

// access goes by sshd's own reading of its configuration, to which users may have added.
func (s *Server) access(ctx context.Context) (access, error) {
	text, err := s.run(ctx, Program, "-G")
	if err != nil {
		return access{}, fmt.Errorf("reading sshd's configuration: %w", err)
	}
	config := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value != "none" {
			config[name] = value
		}
	}
	a := access{map[login]bool{}, config["trustedusercakeys"]+config["authorizedkeyscommand"] != ""}
	accounts, err := os.ReadFile(filepath.Join(s.root, "etc/passwd"))
	for line := range strings.Lines(string(accounts)) {
		fields := strings.Split(line, ":")
		if len(fields) < 7 || fields[2] == "0" && config["permitrootlogin"] == "no" {
			continue
		}
		name, uid, home := fields[0], fields[2], fields[5]
		for pattern := range strings.FieldsSeq(config["authorizedkeysfile"]) {
			path := strings.NewReplacer("%%", "%", "%u", name, "%U", uid, "%h", home).Replace(pattern)
			if !filepath.IsAbs(path) {
				path = filepath.Join(home, path)
			}
			for _, key := range keysIn(filepath.Join(s.root, path)) {
				a.logins[login{uid, key}] = true
			}
		}
	}
	return a, err
}

// keysIn leaves out comments and options, so that a change of those ends no session.
func keysIn(path string) (keys []string) {
	// A home's owner could put a pipe or a device there.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 16<<20 {
		return nil
	}
	for text, _ := os.ReadFile(path); ; {
		key, _, _, rest, err := ssh.ParseAuthorizedKey(text)
		if err != nil {
			return keys
		}
		keys, text = append(keys, string(key.Marshal())), rest
	}
}
