package rootfs

import (
	"errors"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

type strs = map[string]string

// entries makes a symlink of a text that starts with "->", and a folder of "/".
func entries(origin string, files strs) (list []tree.Entry) {
	for _, name := range keys(files) {
		e := file(name, []byte(files[name]))
		if target, ok := strings.CutPrefix(files[name], "->"); ok {
			e = symlink(name, target, "")
		} else if files[name] == "/" {
			e = tree.Entry{Path: name, Kind: tree.Dir, Mode: 0o755}
		}
		e.Origin = origin
		list = append(list, e)
	}
	return list
}

func pkg(name string, files strs) debian.Unpacked {
	return debian.Unpacked{
		Package: lock.Package{Name: name, Version: "1"},
		Entries: entries("package "+name, files), Control: "Package: " + name + "\nVersion: 1\n",
	}
}

func layer(name string, files strs, l layers.Layer) layers.Layer {
	l.Name = name
	l.Files = entries(l.Origin(), files)
	return l
}

func build(t *testing.T, in Input) (Root, error) { return Build(t.Context(), complete(t, in)) }

// complete adds to in the least that makes a root. The real packages are tested under the tag e2e.
func complete(t *testing.T, in Input) Input {
	t.Helper()
	c, err := cache.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	in.Cache, in.Arch = c, "arm64"
	in.Packages = append(in.Packages,
		pkg("base-files", strs{"/lib": "->usr/lib", "/run": "/", "/usr/lib/os-release": "ID=debian\n", "/var/run": "->../run"}),
		pkg("base-passwd", strs{
			"/usr/share/base-passwd/passwd.master": "root:*:0:0:root:/root:/bin/bash\n",
			"/usr/share/base-passwd/group.master":  "root:*:0:\nadm:*:4:\nshadow:*:42:\n",
		}),
		pkg("linux", strs{
			"/boot/vmlinuz-6.1": "kernel", "/lib/modules/6.1/modules.order": "", "/lib/modules/6.1/modules.builtin.modinfo": "",
			"/lib/modules/6.1/modules.builtin":     "kernel/net/br_netfilter.ko\n",
			loaderFolder + "/linuxaa64.efi.stub":   "stub",
			loaderFolder + "/systemd-bootaa64.efi": "loader",
		}))
	return in
}

func mustBuild(t *testing.T, in Input) Root {
	t.Helper()
	root, err := build(t, in)
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// expect takes files as entries does, and "absent".
func expect(t *testing.T, root *tree.Tree, files strs) {
	t.Helper()
	for name, want := range files {
		e, ok := root.Get(name)
		text, _ := e.Content.ReadAll()
		got := map[tree.Kind]string{tree.File: string(text), tree.Dir: "/", tree.Symlink: "->" + e.Target}[e.Kind]
		if !ok {
			got = "absent"
		}
		if got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func expectRefusal(t *testing.T, in Input, want string) {
	t.Helper()
	if _, err := build(t, in); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v\nwant wrong input, with %q", err, want)
	}
}

func scripted(p debian.Unpacked, postinst string) debian.Unpacked {
	p.Scripts = map[string]tree.Content{"postinst": tree.Bytes([]byte("#!/bin/sh\n" + postinst))}
	return p
}
