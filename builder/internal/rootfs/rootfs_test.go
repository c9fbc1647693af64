package rootfs

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/need"
)

func TestPackagesBecomeARoot(t *testing.T) {
	tool := pkg("a-tool", strs{
		"/lib/tool": "old path", "/usr/share/doc/a-tool/copyright": "licence", "/usr/share/doc/a-tool/README": "",
		"/usr/share/man/man1/tool.1": "", "/usr/share/tool/default": "default",
	})
	covered := pkg("covered", nil)
	tool, covered = scripted(tool, "/usr/bin/perl -e 1"), scripted(covered, "/usr/bin/perl -e 1")
	root := mustBuild(t, Input{Packages: []debian.Unpacked{tool, covered}, Layers: layers.Set{layer("l", nil, layers.Layer{
		Covers: []string{"cov*"}, Drop: []string{"/usr/*/man"}, Folders: []string{"/srv/x"},
		Copies: strs{"/etc/tool": "/usr/share/tool/default"}, Links: strs{"/usr/bin/t": "../lib/tool"},
	})}})
	expect(t, root.Tree, strs{
		"/lib": "->usr/lib", "/usr/lib/tool": "old path", "/usr/share/doc/a-tool/copyright": "licence", "/usr/share/doc/a-tool/README": "absent",
		"/usr/share/man": "absent", "/srv/x": "/", "/etc/tool": "default", "/usr/bin/t": "->../lib/tool",
		"/boot/vmlinuz-6.1": "absent", loaderFolder: "absent",
	})
	release, _ := readText(root.Tree, osReleasePath)
	if root.Release != "6.1" || root.Kernel.Size != 6 || root.Stub.Size != 4 || root.Loader.Size != 6 || !strings.HasPrefix(release, "ID=debian\nIMAGE_ID=kiln\n") {
		t.Errorf("%+v", root)
	}
	if len(root.Warnings) != 1 || !strings.Contains(root.Warnings[0], "a-tool") {
		t.Errorf("warnings: %q", root.Warnings)
	}
	if status, _ := readText(root.Tree, statusPath); !strings.HasPrefix(status, "Package: a-tool\nStatus: install ok installed\nVersion: 1\n\nPackage: covered\n") {
		t.Error(status)
	}
}

func TestWhoWinsAPath(t *testing.T) {
	writes := func(name string, replaces ...string) layers.Layer {
		return layer(name, strs{"/lib/f": name}, layers.Layer{Replaces: replaces})
	}
	one, two := pkg("one", strs{"/usr/lib/f": "one"}), pkg("two", strs{"/usr/lib/f": "two"})
	replacing := two
	replacing.Control += "Replaces: one\n"
	own := manifests.Image{Files: []manifests.File{{Path: "/usr/lib/f", Content: "own", Mode: "0600"}}}
	for _, c := range []struct {
		in   Input
		want string
	}{
		{Input{Packages: []debian.Unpacked{one, replacing}}, "two"},
		{Input{Packages: []debian.Unpacked{replacing, one}}, "two"},
		{Input{Packages: []debian.Unpacked{one, two}, Layers: layers.Set{{Drop: []string{"/lib/f"}}}}, "absent"},
		{Input{Packages: []debian.Unpacked{one}, Layers: layers.Set{writes("a")}}, "a"},
		{Input{Layers: layers.Set{writes("a"), writes("b", "a")}}, "b"},
		{Input{Layers: layers.Set{writes("a", "b"), writes("b")}}, "a"},
		{Input{Layers: layers.Set{writes("a"), writes("b"), writes("c", "a", "b")}}, "c"},
		{Input{Layers: layers.Set{writes("a")}, Image: own}, "own"},
	} {
		expect(t, mustBuild(t, c.in).Tree, strs{"/usr/lib/f": c.want})
	}
	expectRefusal(t, Input{Packages: []debian.Unpacked{one, two}}, "package one and package two both write /usr/lib/f")
	expectRefusal(t, Input{Layers: layers.Set{writes("a"), writes("b")}}, "layer a and layer b both write /usr/lib/f")
	expectRefusal(t, Input{Layers: layers.Set{writes("a", "b"), writes("b", "a")}}, "only one")
	expectRefusal(t, Input{Layers: layers.Set{writes("a"), writes("b", "a"), writes("c", "a")}}, "layer b and layer c")
	expectRefusal(t, Input{Layers: layers.Set{writes("a")}, Components: entries("component x", strs{"/usr/lib/f": ""})}, "component x and layer a")
}

func TestAPackagesFilesFollowABuiltInLink(t *testing.T) {
	in := Input{
		Layers:   layers.Set{{Name: "kubelet", BuiltIn: true, Links: strs{"/usr/libexec/plugins": "../../var/lib/plugins"}}},
		Packages: []debian.Unpacked{pkg("vendor", strs{"/usr/libexec/plugins/exec/driver": "program"})},
	}
	expect(t, mustBuild(t, in).Tree, strs{"/usr/libexec/plugins": "->../../var/lib/plugins", "/var/lib/plugins/exec/driver": "program"})
	in.Layers[0].BuiltIn = false
	expectRefusal(t, in, "in place of the folder /usr/libexec/plugins")
}

func TestRefusals(t *testing.T) {
	for name, want := range (strs{
		"/lib":                  "/lib is a folder",
		"/var/run/x":            "mounts something else over /run",
		"/usr/lib/os-release/x": "both write /usr/lib/os-release",
	}) {
		expectRefusal(t, Input{Image: manifests.Image{Files: []manifests.File{{Path: name, Mode: "0644"}}}}, want)
	}
	for want, l := range map[string]layers.Layer{
		"in place of the folder /lib":        layer("l", strs{"/lib": ""}, layers.Layer{}),
		"layer l and Kiln both write /etc/p": layer("l", strs{"/etc/passwd": ""}, layers.Layer{}),
		"writes /f twice":                    layer("l", strs{"/f": ""}, layers.Layer{Links: strs{"/f": "g"}}),
		"is not PEM":                         layer("l", strs{localCertificates + "/a.crt": "binary"}, layers.Layer{}),
		"has no [Install]":                   layer("l", strs{localUnits + "/a.service": ""}, layers.Layer{Enable: []string{"a.service"}}),
		"has the unit a.service":             {Enable: []string{"a.service"}},
		"has the file /none":                 {Copies: strs{"/f": "/none"}},
		"the image has no /none":             {Modes: map[string]layers.Mode{"/none": 0}},
		"no account nobody":                  {Owners: strs{"/lib": "nobody"}},
		"clashes with adm (4)":               {Users: []layers.User{{Name: "u", ID: 4}}},
		"no group none":                      {Users: []layers.User{{Name: "u", ID: 5, Groups: []string{"none"}}}},
		"has a layer dropped it?":            {Drop: []string{loaderFolder}},
	} {
		expectRefusal(t, Input{Layers: layers.Set{l}}, want)
	}
	expectRefusal(t, Input{Packages: []debian.Unpacked{pkg("other", strs{"/boot/vmlinuz-7": ""})}}, "one kernel")
	expectRefusal(t, Input{Image: manifests.Image{Modules: []string{"br_netfiltr"}}}, `no module "br_netfiltr"; did you mean "br_netfilter"?`)
	expectRefusal(t, Input{Image: manifests.Image{Kernel: manifests.Kernel{Drivers: []string{"qla2xxx"}}}}, `image.kernel.drivers: the kernel 6.1 has no module "qla2xxx"`)
	expectRefusal(t, Input{Image: manifests.Image{Sysctl: strs{"a.b": "1\nc.d = 2"}}}, "one line")
	expectRefusal(t, Input{Image: manifests.Image{CACertificates: []string{block("PRIVATE KEY", "AAAA")}}}, "holds a PRIVATE KEY")
}

func block(kind, body string) string {
	return "-----BEGIN " + kind + "-----\n" + body + "\n-----END " + kind + "-----\n"
}

func TestManifestSettings(t *testing.T) {
	a, b, c := block("CERTIFICATE", "AAAA"), block("CERTIFICATE", "BBBB"), block("CERTIFICATE", "CCCC")
	root := mustBuild(t, Input{
		Packages: []debian.Unpacked{pkg("ca", strs{"/usr/share/ca-certificates/mozilla/a.crt": a})},
		Image: manifests.Image{
			Modules: []string{"br-netfilter"}, Sysctl: strs{"z.z": "1 2", "a.a": "0"}, CACertificates: []string{"a comment\n" + strings.TrimSpace(c)},
			Files: []manifests.File{{Path: localCertificates + "/b.crt", Content: b, Mode: "0644"}},
		},
	})
	expect(t, root.Tree, strs{
		"/usr/lib/modules-load.d/kiln-image.conf": "br-netfilter\n",
		"/usr/lib/sysctl.d/99-zz-kiln-image.conf": "a.a = 0\nz.z = 1 2\n",
		"/etc/ssl/certs/ca-certificates.crt":      a + b + c,
	})
}

func TestAccounts(t *testing.T) {
	app := layers.User{Name: "app", ID: 500, Home: "/srv", Groups: []string{"adm"}}
	root := mustBuild(t, Input{
		Packages: []debian.Unpacked{pkg("p", strs{"/usr/lib/sysusers.d/p.conf": "g input -\n"})},
		Layers: layers.Set{
			layer("a", strs{"/srv/f": ""}, layers.Layer{
				Groups: map[string]uint32{"input": 996}, Users: []layers.User{app},
				Owners: strs{"/srv": "app", "/srv/f": "root:input"}, Modes: map[string]layers.Mode{"/srv": 0o2750},
			}),
		},
	})
	expect(t, root.Tree, strs{
		"/etc/passwd":                          "root:x:0:0:root:/root:/bin/bash\napp:x:500:500::/srv:/usr/sbin/nologin\n",
		"/etc/group":                           "root:x:0:\nadm:x:4:app\nshadow:x:42:\ninput:x:996:\napp:x:500:\n",
		"/etc/shadow":                          "root:!*:::::::\napp:!*:::::::\n",
		"/usr/lib/sysusers.d/kiln-layers.conf": "u app 500 - /srv /usr/sbin/nologin\nm app adm\n",
	})
	for name, want := range map[string][3]uint32{"/srv": {0o2750, 500, 500}, "/srv/f": {0o644, 0, 996}, "/etc/shadow": {0o640, 0, 42}} {
		if e, _ := root.Tree.Get(name); [3]uint32{e.Mode, e.UID, e.GID} != want {
			t.Errorf("%s: %o %d:%d", name, e.Mode, e.UID, e.GID)
		}
	}
}

var units = strs{
	"/usr/lib/systemd/system/a.service":  "[Unit]\nWantedBy=wrong.target\n[Install]\n# WantedBy=no.target\nWantedBy = one.target \\\n two.target\nAlias=other.service\nAlso=a.socket\n",
	"/usr/lib/systemd/system/a.socket":   "[Install]\r\nRequiredBy=a.service\r\nAlso=a.service\r\n",
	"/usr/lib/systemd/system/t@.service": "[Install]\nWantedBy=old.target\nWantedBy=\nWantedBy=one.target\nDefaultInstance=first\n",
}

func TestEnableAgreesWithSystemctl(t *testing.T) {
	systemctl, dir, names := need.Tool(t, "systemctl"), t.TempDir(), []string{"a.service", "t@.service", "t@second.service"}
	for name, text := range units {
		_ = os.MkdirAll(filepath.Dir(dir+name), 0o755)
		_ = os.WriteFile(dir+name, []byte(text), 0o644)
	}
	if out, err := exec.CommandContext(t.Context(), systemctl, append([]string{"--root", dir, "enable"}, names...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	got, want := strs{}, strs{}
	_ = filepath.WalkDir(dir, func(name string, _ fs.DirEntry, _ error) error {
		if target, err := os.Readlink(name); err == nil {
			want[strings.TrimPrefix(name, dir)] = target
		}
		return nil
	})
	for _, e := range mustBuild(t, Input{Layers: layers.Set{layer("l", units, layers.Layer{Enable: names})}}).Tree.Under(localUnits) {
		if e.Kind == tree.Symlink {
			got[e.Path] = e.Target
		}
	}
	if len(got) != 6 || !maps.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestMaskAgainstEnable(t *testing.T) {
	const mask = localUnits + "/t@.service"
	set := layers.Set{layer("a", units, layers.Layer{Mask: []string{"t@.service"}}), {Name: "b", Mask: []string{"t@.service"}}}
	expect(t, mustBuild(t, Input{Layers: set}).Tree, strs{mask: "->/dev/null"})
	set[1] = layers.Layer{Name: "b", Enable: []string{"t@x.service"}}
	expectRefusal(t, Input{Layers: set}, "layer a masks t@.service and layer b enables it")
	set[1].Replaces = []string{"a"}
	expect(t, mustBuild(t, Input{Layers: set}).Tree, strs{mask: "absent"})
}

func TestRequest(t *testing.T) {
	set := layers.Set{
		{Packages: []string{"linux-${arch}", "jq"}, Without: map[string][]string{"*": {"a"}}},
		{Without: map[string][]string{"*": {"b"}}, PackagesFor: map[string][]string{"amd64": {"x86"}, "arm64": {"tegra"}}},
	}
	r := Request(set, manifests.Image{Packages: []string{"jq", "curl"}}, "arm64")
	if !slices.Equal(r.Packages, []string{"curl", "jq", "linux-arm64", "tegra"}) || !slices.Equal(r.Without["*"], []string{"a", "b"}) {
		t.Errorf("%+v", r)
	}
}
