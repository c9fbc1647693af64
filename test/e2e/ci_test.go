//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/registry"
)

func TestCIScriptWithTheRealKiln(t *testing.T) {
	builds.Enter(t)
	need.Tool(t, "jq")
	p := harness.New(t, "apiVersion: kiln/v1\nname: golden\n")
	p.Run("lock", "--update")
	var settings []string
	job := func(wantCode int, wantText, script string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "bash", "-ec", script, harness.Source(t, "ci", "kiln-ci.sh"))
		cmd.Dir = p.Dir
		// A lock that has not moved must not need the forge, so there is none.
		cmd.Env = append(os.Environ(), "KILN_PROGRAM="+harness.Source(t, "bin", "kiln"), "KILN_TOKEN=unused", "GITHUB_ACTIONS=true",
			"GITHUB_SERVER_URL=file:///none", "GITHUB_API_URL=file:///none", "GITHUB_REPOSITORY=acme/images", "GITHUB_REF=refs/heads/main")
		cmd.Env = append(cmd.Env, settings...)
		if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != wantCode || !strings.Contains(string(out), wantText) ||
			strings.Contains(string(out), registry.Password) || strings.Contains(string(out), "PRIVATE KEY") {
			t.Fatalf("%s: %v, want exit %d and %q\n%s", script, err, wantCode, wantText, out)
		}
	}
	job(0, "", "git init -q && git add cluster.yaml kiln.lock && git -c user.name=Person -c user.email=person@example.com commit -qm Start")
	job(0, "golden-amd64.qcow2: OK", `"$0" build && cd out/amd64 && sha256sum --check SHA256SUMS`)
	job(0, "kiln-ci: ./kiln.lock is up to date", `"$0" update`)

	r := registry.Start(t)
	private, public := registry.Key(t)
	key, err := os.ReadFile(private)
	harness.Must(t, err)
	settings = []string{
		"KILN_REPOSITORY=" + r.Host + "/os/golden", "KILN_TAG=v1", "KILN_SIGNING_KEY=" + string(key),
		"KILN_REGISTRY_CA=" + r.CAFile, "KILN_REGISTRY_USERNAME=" + registry.Username, "KILN_REGISTRY_PASSWORD=" + registry.Password,
	}
	job(1, "refuses the login", `KILN_REGISTRY_PASSWORD+=x "$0" push`)
	job(0, r.Host+"/os/golden:v1@sha256:", `"$0" push`)
	// What was pushed is signed, and is what was built.
	if diff := p.Try(append([]string{"diff", "--key", public, r.Host + "/os/golden:v1", "out/amd64/golden-amd64.qcow2"}, r.Flags()...)...); diff.Err != nil || diff.Stdout != "" {
		t.Errorf("%v\n%s", diff.Err, diff.Stdout)
	}

	job(2, "kiln.lock", `echo 'image: {packages: [tcpdump]}' >>cluster.yaml && "$0" build`)
	job(0, "", "git diff --exit-code kiln.lock && test ! -e .kiln")
}
