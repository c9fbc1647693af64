package passwd

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

const (
	users  = "root:x:0:0::/root:/bin/sh\nold:x:998:998::/:/bin/sh\n"
	groups = "root:x:0:\njournal:x:999:\nold:x:998:\ninput:x:996:\n"
	conf   = "# a comment\nu web - \"A server\" /srv /bin/false\ng cron -\nu fixed 500\nu side -:cron\nm web input\nm new newer\nu old -\nu input\n"
)

func database() *DB {
	return &DB{Users: must.Get(Parse(users, "")), Groups: must.Get(Parse(groups, ""))}
}

// Nodes of an earlier release got these accounts as they booted, and their files have those ids.
func TestIDsAreThoseOfSystemdSysusers(t *testing.T) {
	need.Root(t)
	db := database()
	if err := db.Sysusers(ParseSysusers(conf, "", AsAtBoot)); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{conf, db.WithIDs(conf)} {
		root := t.TempDir()
		for name, text := range map[string]string{"etc/passwd": users, "etc/group": groups, "usr/lib/sysusers.d/a.conf": text} {
			_ = os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755)
			_ = os.WriteFile(filepath.Join(root, name), []byte(text), 0o644)
		}
		if out, err := exec.CommandContext(t.Context(), need.Tool(t, "systemd-sysusers"), "--root", root).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		for _, name := range []string{"/etc/passwd", "/etc/group"} {
			if got, want := db.Files()[name], string(must.Get(os.ReadFile(root+name))); got != want {
				t.Errorf("got\n%swant\n%sfrom\n%s", got, want, text)
			}
		}
	}
}

func TestAnIDIsNeverMovedOrReused(t *testing.T) {
	pins := lock.Accounts{Users: map[string]uint32{"gone": 949, "kept": 300, "taken": 998}}
	db := database()
	db.Pins, db.Customary = pins, map[string]uint32{"tcpdump": 984}
	for _, c := range []struct {
		name       string
		wish, want uint32
	}{{"kept", 400, 300}, {"new", 0, 948}, {"tcpdump", 0, 984}, {"wishful", 949, 947}} {
		if u, err := db.NewUser(Account{Name: c.name, ID: c.wish}, ForPackages); err != nil || u.ID != c.want || db.Pins.Users[c.name] != c.want {
			t.Errorf("%s: %+v, %v", c.name, u, err)
		}
	}
	if len(pins.Users) != 3 || db.Pins.Users["gone"] != 949 {
		t.Errorf("the pins were %v, and are %v", pins, db.Pins)
	}
	for name, want := range map[string]string{"taken": "holds that id for taken", "a:b": "cannot stand in /etc/passwd"} {
		if _, err := db.NewUser(Account{Name: name}, ForPackages); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzSysusers(f *testing.F) {
	f.Add(conf)
	f.Fuzz(func(t *testing.T, text string) {
		db := database()
		_ = db.Sysusers(ParseSysusers(db.WithIDs(text), "", ForPackages))
		if again, err := Parse(db.Files()["/etc/passwd"], ""); err != nil || len(again) != len(db.Users) {
			t.Errorf("%q: %v", db.Files(), err)
		}
	})
}
