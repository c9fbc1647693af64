package debian

import (
	"errors"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

type strs = map[string]string

func choose(flag string, env strs, manifest manifests.Debian, apt strs) (Mirror, error) {
	host := fstest.MapFS{}
	for name, text := range apt {
		host["etc/apt/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	return ChooseMirror(MirrorChoice{Flag: flag, Getenv: func(key string) string { return env[key] }, Manifest: manifest, Host: host})
}

func TestMirrorPrecedence(t *testing.T) {
	flag, env := "http://flag.test/debian/", strs{"KILN_DEBIAN_MIRROR": "http://env.test/all"}
	manifest := manifests.Debian{Mirror: "file:///debian", SecurityMirror: "http://security.test"}
	apt := strs{"sources.list": "deb http://host.test/debian bookworm main"}
	expect := func(main, security string) {
		t.Helper()
		if m := must.Get(choose(flag, env, manifest, apt)); m.Main != main || m.Security != security || m.AllowExpired || m.Dated != (apt == nil) {
			t.Errorf("got %+v, want %s and %s", m, main, security)
		}
	}
	expect("http://flag.test/debian", "http://flag.test/debian-security")
	flag = ""
	expect("http://env.test/all", "http://env.test/all")
	env["KILN_DEBIAN_SECURITY_MIRROR"] = "http://env.test/security"
	expect("http://env.test/all", "http://env.test/security")
	env = nil
	expect("file:///debian", "http://security.test")
	manifest = manifests.Debian{}
	expect("http://host.test/debian", "http://host.test/debian-security")
	apt = nil
	expect(snapshotRoot+"/debian", snapshotRoot+"/debian-security")

	if _, err := choose("mirror.test/debian", nil, manifest, nil); !errors.Is(err, manifests.ErrInput) {
		t.Errorf("a mirror without a scheme: %v", err)
	}
}

func TestHostSources(t *testing.T) {
	const vendors = `deb [signed-by=/etc/apt/keyrings/v.gpg] https://vendor.test/debian bookworm main
deb https://vendor.test/linux/debian bookworm stable
deb [arch=amd64] https://browser.test/deb/ stable main
deb http://other-distribution.test/x noble main
deb http://other-distribution.test/x noble-updates main
deb-src http://source.test/debian bookworm main
deb cdrom:[Debian]/ bookworm main
# deb http://old.test/debian bookworm main
`
	for name, c := range map[string]struct {
		apt  strs
		want Mirror
	}{
		"vendors only": {strs{"sources.list": vendors}, Mirror{Main: snapshotRoot + "/debian", Security: snapshotRoot + "/debian-security", Dated: true}},
		"one line": {
			strs{"sources.list": vendors, "sources.list.d/z.list": "deb [ arch=amd64 ] http://m.test/repo/ trixie main # here\r\n" +
				"deb http://m.test/repo/ trixie-updates main\ndeb http://s.test/ trixie-security contrib main"},
			Mirror{Main: "http://m.test/repo", Security: "http://s.test"},
		},
		"deb822": {
			strs{"sources.list.d/a.sources.off": "Types: deb\nURIs: http://off.test/debian\nSuites: sid\nComponents: main\n",
				"sources.list.d/b.sources": "Types: deb\nURIs: http://off.test/debian\nSuites: sid\nComponents: main\nEnabled: no\n\n" +
					"types: deb-src deb\n# URIs: http://old.test\nURIs: http://m.test/x\n http://second.test/x\nSuites:\n  stable\nComponents: main\n" +
					"Check-Valid-Until: no\nSigned-By: /usr/share/keyrings/debian-archive-keyring.gpg"},
			Mirror{Main: "http://m.test/x", Security: "http://m.test/x", AllowExpired: true},
		},
		"a list of mirrors": {
			strs{"sources.list": "deb mirror+file:///etc/apt/mirrors/debian.list bookworm main", "mirrors/debian.list": "# first\nhttps://m.test/debian\tpriority:1\n",
				"apt.conf.d/99": `Acquire::Check-Valid-Until "false";`},
			Mirror{Main: "https://m.test/debian", Security: "https://m.test/debian-security", AllowExpired: true},
		},
	} {
		got := must.Get(choose("", nil, manifests.Debian{}, c.apt))
		if got.From = ""; got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
