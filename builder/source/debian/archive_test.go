package debian

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

func TestFromNamesToFiles(t *testing.T) {
	a := newTestArchive(t, "tool; Depends: lib, data", "lib 1", "data 1", "unrelated")
	a.publish(updatesSuite, "data 2")
	a.publish(securitySuite, "lib 1+deb13u1")
	a.cutOnce = true
	pins := must.Get(a.Resolve(t.Context(), nil, want("tool")))
	if list(pins) != "data 2 lib 1+deb13u1 tool 1" || pins[1].Archive != securityArchive {
		t.Fatal(pins)
	}
	if lock := must.Get(json.Marshal(pins)); bytes.Contains(lock, []byte("127.0.0.1")) {
		t.Errorf("the pins name their mirror: %s", lock)
	}
	for _, offline := range []bool{false, true} {
		a.Download.Offline = offline
		tool := must.Get(a.Unpack(t.Context(), pins))[2]
		if text := must.Get(tool.Entries[0].Content.ReadAll()); len(tool.Entries) != 1 || tool.Entries[0].Path != "/usr/bin/tool" ||
			tool.Entries[0].Origin != "package tool" || string(text) != tool.Control || len(tool.Scripts) > 0 {
			t.Errorf("%+v", tool)
		}
	}
	if again := must.Get(a.Resolve(t.Context(), nil, want("tool"))); !slices.Equal(again, pins) {
		t.Errorf("offline, from the last indexes: %v", again)
	}
}

func TestPinsMoveOnlyWhenAsked(t *testing.T) {
	a := newTestArchive(t, "tool; Depends: lib", "lib 1")
	old := must.Get(a.Resolve(t.Context(), nil, want("tool")))
	old[1].Listed = "20250101T000000Z"
	a.publish(mainSuite, "tool; Depends: lib", "lib 2", "extra; Depends: lib", "demanding; Depends: lib (>= 2)")

	a.requests = nil
	if pins := must.Get(a.Resolve(t.Context(), old, want("lib"))); list(pins) != "lib 1" || len(a.requests) > 0 {
		t.Errorf("dropping: %v, by %v", pins, a.requests)
	}
	if pins := must.Get(a.Resolve(t.Context(), old, want("tool", "extra"))); list(pins) != "extra 1 lib 1 tool 1" {
		t.Errorf("adding: %v", pins)
	}
	_, err := a.Resolve(t.Context(), old, want("tool", "demanding"))
	expectError(t, err, "demanding 1 needs lib (>= 2), but the lock holds lib 1", "kiln lock --update")
	if pins := must.Get(a.Update(t.Context(), old, want("tool"))); list(pins) != "lib 2 tool 1" || pins[1] != old[1] {
		t.Errorf("updating: %#v", pins)
	}

	if err := Satisfied(old, want("tool")); err != nil {
		t.Error(err)
	}
	expectError(t, Satisfied(old, want("lib")), "tool 1, which the image no longer needs")
	expectError(t, Satisfied(old, want("tool", "extra")), "extra, which is not in the lock")
}

func TestWrongNamesAreWrongInput(t *testing.T) {
	a := newTestArchive(t, "tcpdump", "curl", "cul", "mawk; Provides: awk", "gawk; Provides: awk")
	_, err := a.Resolve(t.Context(), nil, want("tcpdmup", "crul", "awk", "nothing-like-it"))
	expectError(t, err, `"tcpdmup" for amd64; did you mean "tcpdump"?`, `did you mean "curl"?`, "provides it: gawk, mawk", `"nothing-like-it" for amd64; check`)
	if !errors.Is(err, manifests.ErrInput) {
		t.Error("not an input error")
	}
}

func TestUntrustworthyArchiveStopsTheBuild(t *testing.T) {
	const release, index, pool = securitySuite + "InRelease", mainSuite + "main/binary-amd64/Packages.gz", "/debian/pool/tool_1.deb"
	for name, c := range map[string]struct {
		spoil func(*testArchive)
		want  string
	}{
		"another key": {func(a *testArchive) { a.key, _ = newKey(); a.publish(securitySuite) }, "signature is not a valid one by Debian's archive keys"},
		"real keys":   {func(a *testArchive) { a.keys = nil }, "signature is not a valid one"},
		"edited": {func(a *testArchive) {
			a.files[release] = bytes.Replace(a.files[release], []byte("2026"), []byte("2036"), 2)
		}, "signature is not a valid one"},
		"unsigned":      {func(a *testArchive) { a.files[release] = []byte("Codename: trixie-security\n") }, "no signature"},
		"another suite": {func(a *testArchive) { a.files[release] = a.files[updatesSuite+"InRelease"] }, `"trixie-updates", not "trixie-security"`},
		"no security":   {func(a *testArchive) { delete(a.files, release) }, "KILN_DEBIAN_SECURITY_MIRROR"},
		"expired":       {func(a *testArchive) { a.Now = published.AddDate(0, 0, 8) }, "expired on 2026-06-08"},
		"index":         {func(a *testArchive) { a.files[index][20] ^= 1 }, "Packages.gz: wrong checksum"},
		"package":       {func(a *testArchive) { a.files[pool][200] ^= 1 }, "tool_1.deb: wrong checksum"},
		"dropped":       {func(a *testArchive) { delete(a.files, pool) }, "(KILN_DEBIAN_MIRROR=snapshot), build from a bundle, or move to current versions with `kiln lock --update`"},
		"offline":       {func(a *testArchive) { a.Download.Offline = true }, download.ErrOffline.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			a := newTestArchive(t, "tool")
			c.spoil(a)
			pins, err := a.Resolve(t.Context(), nil, want("tool"))
			if err == nil {
				_, err = a.Unpack(t.Context(), pins)
			}
			expectError(t, err, c.want)
		})
	}
}

func TestOnlySignedTextCounts(t *testing.T) {
	a := newTestArchive(t, "tool")
	name := mainSuite + "InRelease"
	a.files[name] = slices.Concat([]byte("Codename: forged\n\n"), a.files[name], []byte("\nCodename: forged\n"))
	if _, err := a.Resolve(t.Context(), nil, want("tool")); err != nil {
		t.Error(err)
	}
}

func TestFrozenMirrorMayBeAllowed(t *testing.T) {
	a := newTestArchive(t, "tool")
	a.Now, a.Mirror.AllowExpired = published.AddDate(1, 0, 0), true
	if _, err := a.Resolve(t.Context(), nil, want("tool")); err != nil {
		t.Error(err)
	}
}

func TestSnapshotArchiveIsAskedForThePinsOwnTime(t *testing.T) {
	a := newTestArchive(t, "tool")
	pins := must.Get(a.Resolve(t.Context(), nil, want("tool")))
	a.files = map[string][]byte{"/debian/20260601T180000Z/pool/tool_1.deb": a.files["/debian/pool/tool_1.deb"]}
	a.Now, a.Mirror.Dated = published.AddDate(1, 0, 0), true
	if _, err := a.Unpack(t.Context(), pins); err != nil {
		t.Error(err, a.requests)
	}
}

func TestExtraSources(t *testing.T) {
	for suite, folder := range map[string]string{"stable": "/vendor/dists/stable/", "./": "/vendor/", "/": "/vendor/"} {
		a := newTestArchive(t, "lib")
		source := manifests.AptSource{Name: "vendor", URL: a.url + "/vendor/", Suite: suite}
		debianKey := a.key
		a.key, source.Key = newKey()
		a.publish(folder, "agent; Depends: lib")
		a.Sources = []manifests.AptSource{source}
		pins := must.Get(a.Resolve(t.Context(), nil, want("agent")))
		if _, err := a.Unpack(t.Context(), pins); err != nil || pins[0].Archive != "vendor" {
			t.Error(pins, err)
		}

		// Each key vouches for its own archive alone.
		a.publish(mainSuite, "lib")
		_, err := a.Resolve(t.Context(), nil, want("agent"))
		expectError(t, err, "by Debian's archive keys")
		a.key = debianKey
		a.publish(mainSuite, "lib")
		a.publish(folder, "agent")
		_, err = a.Resolve(t.Context(), nil, want("agent"))
		expectError(t, err, "by the key of the source vendor")

		a.Sources = nil
		_, err = a.Resolve(t.Context(), pins, want("agent"))
		expectError(t, err, `no package "agent"`)
	}
}

func TestBadPackagesAreRefused(t *testing.T) {
	_, _, text := control("tool")
	for problem, content := range map[string][]byte{
		"must be relative": deb(text, "../../etc/passwd"),
		"calls itself":     deb(strings.Replace(text, "tool", "other", 1), "./f"),
		"not a .deb":       []byte("<html>"),
		"ends before":      deb(text, "./f")[:80],
	} {
		a := newTestArchive(t)
		a.files["/debian/f.deb"] = content
		_, err := a.Unpack(t.Context(), []lock.Package{{Name: "tool", Version: "1", Archive: mainArchive, Path: "f.deb", Size: int64(len(content)), SHA256: sha256.Sum256(content)}})
		expectError(t, err, "package tool 1: ", problem)
	}
}

func TestReadsWhatDpkgWrites(t *testing.T) {
	dpkg, dir := need.Tool(t, "dpkg-deb"), t.TempDir()
	_, _, text := control("tool 1:2; Maintainer: none; Description: one\n two; Replaces: old (<< 2)")
	_ = os.MkdirAll(dir+"/p/DEBIAN", 0o755)
	_ = os.Chmod(dir+"/p/DEBIAN", 0o755)
	for name, content := range map[string]string{"DEBIAN/control": text, "DEBIAN/postinst": "#!/bin/sh\n", "file": "content"} {
		_ = os.WriteFile(filepath.Join(dir, "p", name), []byte(content), 0o755)
		_ = os.Chmod(filepath.Join(dir, "p", name), 0o755)
	}
	for _, compression := range []string{"xz", "gzip", "zstd", "none"} {
		if out, err := exec.CommandContext(t.Context(), dpkg, "--root-owner-group", "-Z"+compression, "-b", dir+"/p", dir+"/p.deb").CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		entries := must.Get(readDeb(bytes.NewReader(must.Get(os.ReadFile(dir+"/p.deb"))), must.Get(cache.Open(t.TempDir())).Put))
		u := must.Get(newUnpacked(lock.Package{Name: "tool", Version: "1:2"}, entries))
		if got := must.Get(u.Entries[0].Content.ReadAll()); string(got) != "content" || u.Control != text || len(u.Scripts) == 0 {
			t.Errorf("%s: %+v", compression, u)
		}
		if !u.Replaces(lock.Package{Name: "old", Version: "1"}) || u.Replaces(lock.Package{Name: "old", Version: "2"}) {
			t.Error("Replaces ignores its version")
		}
	}
}

func TestEmbeddedKeysAreDebians(t *testing.T) {
	var got []string
	for _, key := range must.Get(readKeys(readAll(archiveKeys, "keys/*.asc")...)) {
		got = append(got, fmt.Sprintf("%X", key.PrimaryKey.Fingerprint))
	}
	if want := []string{"04B54C3CDCA79751B16BC6B5225629DF75B188BD", "5E04A1E3223A19A20706E20F9904613D4CCE68C6", "41587F7DB8C774BCCF131416762F67A0B2C39DE4"}; !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
}
