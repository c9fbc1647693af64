//go:build cluster

package airgap

import (
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/registry"
)

// hosted has built an image for a registry with tokens and limits, and has a key.
func hosted(t *testing.T, limits registry.Limits, project *harness.Project) pushed {
	p := pushed{client: client{project, t, registry.StartWithTokens(t)}}
	p.registry.Limit(limits)
	p.private, p.public = registry.Key(t)
	// A first build compiles, which is no part of a push's memory.
	p.Run("build")
	return p
}

func TestARegistryThatRefusesKilnsTypes(t *testing.T) {
	p := hosted(t, registry.GitLab, harness.New(t, motd))
	r, c := p.registry, elsewhere(t, p.Project, p.registry)
	harness.Must(t, os.WriteFile(c.Path("wrong"), []byte("wrong\n"), 0o600))
	p.fails(1, `refuses the login "site"`, "push", "os/kiln:v1", "--password-file", c.Path("wrong"))
	p.fails(1, `refuses the login "reader"`, "push", "os/kiln:v1", "--username", registry.Reader)

	r.ExpireTokensAfter(20 << 20)
	p.transferred = p.move("push", "os/kiln:v1", "--key", p.private)
	r.ExpireTokensAfter(20 << 20)
	if tokens := r.Tokens(func() { c.move("pull", "os/kiln@"+p.Digest, "--key", p.public, "--username", registry.Reader) }); len(tokens) < 2 {
		t.Errorf("the pull renewed no token: %q", tokens)
	}
	p.wantBuilt(c, "demo.raw", "demo.sbom.json", "demo.provenance.json")
	c.move("netboot", "os/kiln:v1", "--key", p.public, "-o", t.TempDir())
	if out := mustOffline(t, p.Dir, "cosign", cosignArgs(r, "verify", "--key", p.public, "--insecure-ignore-tlog", r.Host+"/os/kiln:v1")...); !strings.Contains(out, p.Digest) {
		t.Errorf("cosign verified something else:\n%s", out)
	}
	movesLittle(p)

	old := elsewhere(t, p.Project, r)
	old.Kiln = []string{harness.Released(t)}
	old.fails(2, "not a Kiln image", "pull", "os/kiln:v1")
}

func TestARegistryThatRefusesManyLayers(t *testing.T) {
	project := harness.New(t, "apiVersion: kiln/v1\nname: demo\nimage: {layers: [./large]}\n")
	harness.Must(t, os.MkdirAll(project.Path("large/files/usr/share"), 0o755))
	harness.Must(t, os.WriteFile(project.Path("large/layer.yaml"), []byte("apiVersion: kiln/v1\n"), 0o644))
	noise, err := os.Create(project.Path("large/files/usr/share/noise"))
	harness.Must(t, err)
	defer noise.Close()
	_, err = io.CopyN(noise, rand.NewChaCha8([32]byte{}), 200<<20)
	harness.Must(t, err)

	p := hosted(t, registry.ECR, project)
	if r := p.Try(p.args("push", "kiln", "--key", p.private)...); r.Err != nil || !strings.Contains(r.Stderr, "stored in a wrapper") {
		t.Fatalf("%v\n%s", r.Err, r.Stderr)
	}
	c := elsewhere(t, p.Project, p.registry)
	c.move("pull", "kiln", "--key", p.public)
	p.wantBuilt(c, "demo.raw")
}

func TestABundleInARegistryWithEveryLimit(t *testing.T) {
	p := hosted(t, registry.Strictest, harness.New(t, motd))
	site, flags := p.registry.Host+"/site", p.registry.Flags()
	p.Run("bundle", "create", "-o", "site.kiln", "--key", p.private)
	image := harness.Decode[struct{ Image string }](t, p.Run(append([]string{"bundle", "push", "site.kiln", site, "--json", "--key", p.public}, flags...)...)).Image
	c := elsewhere(t, p.Project, p.registry)
	c.move("pull", strings.TrimPrefix(image, p.registry.Host+"/"), "--key", p.public)
	p.wantBuilt(c, "demo.raw")
}

// Nodes of the last release pull their next image with the code of its kiln pull.
func TestTheLastReleaseSharesARegistry(t *testing.T) {
	for name, kiln := range map[string]struct{ pusher, puller []string }{
		"it pushes": {pusher: []string{harness.Released(t)}}, "it pulls": {puller: []string{harness.Released(t)}},
	} {
		t.Run(name, func(t *testing.T) {
			// The name gives each Kiln a lock of its own.
			project := harness.New(t, strings.Replace(motd, "one", name, 1))
			project.Kiln = kiln.pusher
			p := hosted(t, registry.Limits{}, project)
			p.transferred = p.move("push", "os/kiln:v1", "--key", p.private)
			c := elsewhere(t, p.Project, p.registry)
			c.Kiln = kiln.puller
			if got := c.move("pull", "os/kiln:v1", "--key", p.public); got.Digest != p.Digest || !got.Verified {
				t.Errorf("it pulled %+v", got)
			}
			p.wantBuilt(c, "demo.raw", "demo.sbom.json")
		})
	}
}
