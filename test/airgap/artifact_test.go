//go:build cluster

package airgap

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/dist/output"
	"github.com/kiln/kiln/builder/format"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/registry"
)

const motd = "apiVersion: kiln/v1\nname: demo\nimage: {files: [{path: /etc/motd, content: one}]}\n"

// pushed is the default image in a registry, signed with a key that cosign made.
type pushed struct {
	client
	transferred
	private, public string
}

func TestImageInARegistry(t *testing.T) {
	r, keys := registry.Start(t), t.TempDir()
	mustOffline(t, keys, "cosign", "generate-key-pair")
	p := pushed{client: client{harness.New(t, motd), t, r}, private: filepath.Join(keys, "cosign.key"), public: filepath.Join(keys, "cosign.pub")}
	p.Env = []string{"COSIGN_PASSWORD=" + keyPassword}
	// A first build compiles, which is no part of a push's memory.
	p.Run("build")

	r.KillAfter(100 << 20)
	p.fails(1, "is not available", "push", "os/kiln:v1", "--key", p.private)
	r.Restart()
	elsewhere(t, p.Project, r).fails(2, "os/kiln:v1 was not found", "pull", "os/kiln:v1")
	p.transferred = p.move("push", "os/kiln:v1", "--key", p.private)
	if p.Bytes.Skipped < 50<<20 || p.Bytes.Moved+p.Bytes.Skipped != p.Bytes.Total {
		t.Errorf("after a push that broke off: %s", p.Bytes)
	}

	for _, step := range []struct {
		name string
		run  func(pushed)
	}{
		{"pull", pullsWhatBuildWrote}, {"mishaps", refusesMishaps}, {"cosign", agreesWithCosign}, {"skopeo", survivesSkopeo}, {"one file", movesLittle},
		{"inspect and diff", inspectsInPlace},
	} {
		t.Run(step.name, func(t *testing.T) {
			own := p
			own.client = client{p.For(t), t, r}
			step.run(own)
		})
	}
}

func (p pushed) wantBuilt(c client, names ...string) {
	p.t.Helper()
	for _, name := range names {
		if harness.SHA256(p.t, c.Path("out", name)) != harness.SHA256(p.t, p.Path("out", name)) {
			p.t.Errorf("%s is not what build wrote", name)
		}
	}
}

func pullsWhatBuildWrote(p pushed) {
	c := elsewhere(p.t, p.Project, p.registry)
	p.registry.KillAfter(100 << 20)
	c.fails(1, "is not available", "pull", "os/kiln:v1")
	p.registry.Restart()
	got := c.move("pull", "os/kiln@"+p.Digest, "--key", p.public)
	if !got.Verified || got.Bytes.Skipped < 50<<20 {
		p.t.Errorf("after a pull that broke off: %+v", got)
	}
	p.wantBuilt(c, "demo.raw", "demo.root.squashfs", "demo.sbom.json", "demo.provenance.json")
	if harness.SHA256(p.t, c.Path("out", "demo.kiln.lock")) != harness.SHA256(p.t, p.Path("kiln.lock")) {
		p.t.Error("the lock differs")
	}
	if again := p.move("push", "os/kiln:v1", "--key", p.private); again.Digest != p.Digest || again.Bytes.Moved != 0 {
		p.t.Errorf("the same push again gave %+v", again)
	}
}

func refusesMishaps(p pushed) {
	t, r := p.t, p.registry
	c := elsewhere(t, p.Project, r)
	_, stranger := registry.Key(t)
	harness.Must(t, os.WriteFile(c.Path("wrong"), []byte("wrong\n"), 0o600))
	otherCA := registry.Start(t).CAFile
	c.fails(1, "another key signed it", "pull", "os/kiln:v1", "--key", stranger)
	c.fails(2, "no public key", "pull", "os/kiln:v1", "--key", p.private)
	c.fails(2, "has amd64 and not arm64", "pull", "os/kiln:v1", "--arch", "arm64")
	c.fails(2, "not a Kiln image", "pull", "os/kiln:"+strings.Replace(p.Digest, ":", "-", 1)+".sig")
	for verb, who := range map[string]client{"pull": c, "push": p.client} {
		who.fails(1, `refuses the login "site"`, verb, "os/kiln:v1", "--password-file", c.Path("wrong"))
		who.fails(1, "unknown CA", verb, "os/kiln:v1", "--ca", otherCA)
	}
	p.Env = []string{"COSIGN_PASSWORD=wrong"}
	p.fails(2, "password does not open this key", "push", "os/kiln:v1", "--key", p.private)

	read := func(digest string) string {
		data, err := os.ReadFile(r.BlobFile(digest))
		harness.Must(t, err)
		return string(data)
	}
	entry := harness.Decode[v1.Index](t, read(p.Digest)).Manifests[0]
	manifest := harness.Decode[v1.Manifest](t, read(entry.Digest.String()))
	for _, digest := range []string{entry.Digest.String(), manifest.Config.Digest.String(), manifest.Layers[len(manifest.Layers)/2].Digest.String(), p.Digest} {
		good := read(digest)
		bad := []byte(good)
		// A hex digit of a digest, where there is one, leaves a document that the registry still serves.
		at := strings.LastIndex(good, `"sha256:`) + 20
		if bad[at] == '0' {
			bad[at] = '1'
		} else {
			bad[at] = '0'
		}
		harness.Must(t, os.WriteFile(r.BlobFile(digest), bad, 0o644))
		c.fails(1, "altered", "pull", "os/kiln:v1", "--key", p.public)
		harness.Must(t, os.WriteFile(r.BlobFile(digest), []byte(good), 0o644))
	}
	c.move("pull", "os/kiln:v1", "--key", p.public)
	p.wantBuilt(c, "demo.raw")
}

func agreesWithCosign(p pushed) {
	t, r := p.t, p.registry
	_, stranger := registry.Key(t)
	verify := func(key string) []string {
		return cosignArgs(r, "verify", "--key", key, "--insecure-ignore-tlog", r.Host+"/os/kiln:v1")
	}
	if out := mustOffline(t, p.Dir, "cosign", verify(p.public)...); !strings.Contains(out, p.Digest) {
		t.Errorf("cosign verified something else:\n%s", out)
	}
	if _, err := offline(t, p.Dir, "cosign", verify(stranger)...); err == nil {
		t.Error("cosign verified with another key")
	}

	// The smallest way to read an image and check its signature.
	c, unsigned := elsewhere(t, p.Project, r), p.move("push", "os/kiln:unsigned")
	c.fails(1, "is not signed", "netboot", "os/kiln:unsigned", "--key", p.public)
	for _, format := range []string{"--new-bundle-format=false", "--new-bundle-format=true"} {
		private, public := registry.Key(t)
		dir := t.TempDir()
		mustOffline(t, dir, "cosign", "import-key-pair", "--key", private)
		mustOffline(t, dir, "cosign", cosignArgs(r, "sign", "--yes", "--key", "import-cosign.key", "--tlog-upload=false", "--use-signing-config=false", format,
			r.Host+"/os/kiln@"+unsigned.Digest)...)
		c.fails(1, "another key signed it", "pull", "os/kiln:unsigned", "--key", p.public)
		if !c.move("netboot", "os/kiln:unsigned", "--key", public, "-o", dir).Verified {
			t.Errorf("%s is not verified", format)
		}
	}
}

func survivesSkopeo(p pushed) {
	t, from, to := p.t, p.registry, registry.Start(p.t)
	copyTag := func(tag, as string, flags ...string) {
		login := registry.Username + ":" + registry.Password
		mustOffline(t, p.Dir, "skopeo", slices.Concat([]string{
			"copy", "--src-cert-dir", filepath.Dir(from.CAFile), "--dest-cert-dir", filepath.Dir(to.CAFile), "--src-creds", login, "--dest-creds", login,
		}, flags, []string{"docker://" + from.Host + "/os/kiln:" + tag, "docker://" + to.Host + "/copy:" + as})...)
	}
	copyTag("v1", "v1", "--all")
	c := elsewhere(t, p.Project, to)
	if got := c.move("pull", "copy:v1", "--key", p.public); got.Digest != p.Digest || !got.Verified {
		t.Errorf("the copy is %+v", got)
	}
	p.wantBuilt(c, "demo.raw")
	copyTag("v1", "alone", "--override-arch", "amd64")
	c.move("netboot", "copy:alone", "--key", p.public)

	signature := strings.Replace(p.Digest, ":", "-", 1) + ".sig"
	copyTag(signature, signature, "--preserve-digests")
	mustOffline(t, p.Dir, "cosign", cosignArgs(to, "verify", "--key", p.public, "--insecure-ignore-tlog", to.Host+"/copy:v1")...)
}

func movesLittle(p pushed) {
	c := elsewhere(p.t, p.Project, p.registry)
	whole := p.registry.Traffic(func() { c.move("pull", "os/kiln:v1") })
	changed := strings.Replace(motd, "one", "a longer text which moves all that follows it in the root", 1)
	harness.Must(p.t, os.WriteFile(p.Path("cluster.yaml"), []byte(changed), 0o644))
	up := p.registry.Traffic(func() { p.move("push", "os/kiln:v2", "--key", p.private) })
	down := p.registry.Traffic(func() { c.move("pull", "os/kiln:v2", "--key", p.public) })
	p.t.Logf("on the wire: %.1f MiB for the image; after the change %.1f %% up and %.1f %% down", float64(whole)/(1<<20), float64(100*up)/float64(whole), float64(100*down)/float64(whole))
	if 10*max(up, down) >= whole {
		p.t.Error("that is 10 % or more")
	}
	p.Run("build")
	p.wantBuilt(c, "demo.raw")
}

// Secure Boot is the hard case: the ISO has a signed program of its own, and pull has no key.
func TestPullWritesEveryFormat(t *testing.T) {
	r := registry.Start(t)
	p := client{harness.New(t, motd), t, r}
	p.Run("secureboot", "keys", "keys")
	formats := strings.Join(format.Names(), ",")
	built := harness.Decode[output.Result](t, p.Run("build", "--json", "--secure-boot", "keys", "--format", formats, "-o", t.TempDir()))
	p.move("push", "kiln", "--secure-boot", "keys")
	c := elsewhere(t, p.Project, r)
	c.move("pull", "kiln:latest", "--format", formats)
	for _, f := range built.Files[:len(format.Names())] {
		if harness.SHA256(t, c.Path("out", filepath.Base(f.Path))) != f.SHA256.Hex() {
			t.Errorf("%s is not what build wrote", filepath.Base(f.Path))
		}
	}
}
