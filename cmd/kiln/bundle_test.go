package main

import (
	"bytes"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	memory "github.com/google/go-containerregistry/pkg/registry"

	"github.com/kiln/kiln/builder/dist/bundle"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/registry"
)

// smallBundles fills a folder with site.kiln, an update of it, and two spoilt copies.
func smallBundles(t *testing.T) (dir string) {
	dir = t.TempDir()
	input := bytes.Repeat([]byte("input"), 1000)
	item, err := bundle.InputsItem([]tree.Content{tree.Bytes(input)}, nil)
	harness.Must(t, err)
	app, err := bundle.ContainerItem("nginx:1", item.Root, item.Source, nil)
	harness.Must(t, err)
	c := bundle.Contents{Items: []bundle.Item{item, app}}
	harness.Must(t, bundle.Write(t.Context(), dir+"/site.kiln", c, &oci.Transfer{}))
	c.Since, err = bundle.Open(dir + "/site.kiln")
	harness.Must(t, err)
	defer c.Since.Close()
	whole, err := os.ReadFile(dir + "/site.kiln")
	harness.Must(t, errors.Join(err,
		bundle.Write(t.Context(), dir+"/update.kiln", c, &oci.Transfer{}),
		os.WriteFile(dir+"/cut.kiln", whole[:len(whole)/2], 0o600),
		os.WriteFile(dir+"/flipped.kiln", bytes.Replace(whole, []byte("inputinput"), []byte("inputInput"), 1), 0o600),
		os.WriteFile(dir+"/wrong", []byte("wrong\n"), 0o600),
		os.WriteFile(dir+"/cluster.yaml", []byte(bundleManifest), 0o600)))
	return dir
}

const bundleManifest = "apiVersion: kiln/v1\nname: demo\n"

func TestBundleCommands(t *testing.T) {
	dir, site := smallBundles(t), registry.Start(t)
	_, public := registry.Key(t)
	run := func(line string) (stdout, last string, code int) {
		var out, said bytes.Buffer
		words := strings.NewReplacer("REG", site.Host, "CA", "--ca "+site.CAFile, "KEY", "--key "+public,
			"LOGIN", "--username "+registry.Username+" --password-file "+site.PasswordFile).Replace(line)
		cmd := exec.CommandContext(t.Context(), "kiln", strings.Fields(words)...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &out, &said
		cmd.Env = append(cmd.Environ(), "HOME="+dir, "DOCKER_CONFIG="+dir, "KILN_CACHE="+filepath.Join(dir, "cache"))
		_ = cmd.Run()
		lines := strings.Split(strings.TrimSpace(said.String()), "\n")
		return out.String(), lines[len(lines)-1], cmd.ProcessState.ExitCode()
	}
	for _, c := range []struct {
		line string
		code int
		want string
	}{
		{"bundle verify cut.kiln", 2, "cut.kiln is cut off"},
		{"bundle verify flipped.kiln", 2, "flipped.kiln is damaged"},
		{"bundle verify site.kiln KEY", 1, "is not signed"},
		{"bundle verify update.kiln", 2, "give that one too, with --base"},
		{"bundle verify cluster.yaml", 2, "is no bundle"},
		{"bundle push site.kiln REG/a CA --username site --password-file wrong", 1, `refuses the login "site"`},
		{"bundle push site.kiln REG/a LOGIN", 1, "unknown CA"},
		{"bundle push flipped.kiln REG/a CA LOGIN", 2, "is damaged"},
		{"bundle push update.kiln REG/a CA LOGIN", 2, "push it first"},
		{"bundle push site.kiln https://REG/a", 2, "no https://"},
		{"bundle serve flipped.kiln --address 127.0.0.1:1", 2, "is damaged"},
		{"bundle serve site.kiln --address :5000", 2, "at which nodes reach"},
		{"bundle create -o new.kiln --since absent.kiln", 2, "--since: opening a bundle"},
		{"bundle create -o site.kiln --since site.kiln", 2, "would replace"},
		{"bundle create -o absent/new.kiln", 2, "there is no folder"},
		{"bundle create -o new.kiln --tag a/b", 2, "is not a tag"},
		{"bundle create -o new.kiln --images cluster.yaml", 2, "cluster.yaml:1:"},
		{"build --from cut.kiln", 2, "is cut off"},
		{"build --from absent.kiln", 2, "opening a bundle"},
		{"build --from REG --offline", 2, "--offline forbids"},
		{"build --from site.kiln CA", 2, "are for --from with one registry"},
	} {
		if stdout, last, code := run(c.line); code != c.code || stdout != "" || !strings.HasPrefix(last, "kiln: ") || !strings.Contains(last, c.want) {
			t.Errorf("kiln %s: exit %d, %q, %q", c.line, code, last, stdout)
		}
	}

	lines, last, code := run("bundle push site.kiln REG/a/ CA LOGIN")
	m, err := manifests.Parse("cluster.yaml", []byte(bundleManifest+lines), nil)
	if code != 0 || err != nil {
		t.Fatalf("%s, %v:\n%s", last, err, lines)
	}
	for host, mirror := range map[string]string{"*": "/a", "docker.io": "/a/docker.io"} {
		if got := m.Cluster.Registries[host]; !got.MirrorsOnly || !slices.Equal(got.Mirrors, []string{"https://" + site.Host + mirror}) {
			t.Errorf("%s: %+v", host, got)
		}
	}
	if own := m.Cluster.Registries[site.Host]; own.CA == "" || own.Username != registry.Username || strings.Contains(lines, registry.Password) {
		t.Errorf("the lines are:\n%s", lines)
	}
	if _, last, code := run("bundle push update.kiln REG/a CA LOGIN"); code != 0 {
		t.Errorf("after its base: %s", last)
	}
}

func TestBundlePushPrintsWhatWorks(t *testing.T) {
	plain := httptest.NewServer(memory.New(memory.Logger(log.New(io.Discard, "", 0))))
	defer plain.Close()
	dir, host := smallBundles(t), plain.Listener.Addr().String()
	cmd := exec.CommandContext(t.Context(), "kiln", "bundle", "push", "site.kiln", host+"/a", "--username", "me", "--password-file", "wrong")
	cmd.Dir = dir
	said, err := cmd.CombinedOutput()
	for _, want := range []string{
		"site.kiln (bundle ID sha256:", "- http://" + host + "/a\n", "insecure: true", "need REGISTRY_PASSWORD",
		"--from " + host + "/a --plain-http --username me --password-file wrong\n",
	} {
		if err != nil || !strings.Contains(string(said), want) {
			t.Errorf("%v; %q is not in\n%s", err, want, said)
		}
	}
}
