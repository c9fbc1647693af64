// Package ci holds what users put into their own pipelines. Its only Go is these tests.
package ci

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/need"
)

const (
	manifest = "my images/cluster.yaml"
	lockFile = "my images/kiln.lock"

	// Every secret holds the word s3cret.
	signingKey       = "-----BEGIN KEY-----\ns3cret\n-----END KEY-----\n"
	keyPassword      = "s3cret of the key"
	registryPassword = `-n s3cret "$(a)" %s\n`
)

// job is a pipeline's job in a checkout of the forge's repository acme/images.
type job struct {
	*forge
	t                 *testing.T
	home, dir, origin string
	env               []string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func abs(t *testing.T, path string) string {
	path, err := filepath.Abs(path)
	must(t, err)
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func write(t *testing.T, path, text string) {
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func equal(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

// newJob starts on the branch main, with the variables that the platform sets.
func newJob(t *testing.T, platform string) *job {
	t.Parallel()
	need.Tool(t, "jq")
	need.Tool(t, "curl")
	home := t.TempDir()
	j := &job{forge: newForge(t, home), t: t, home: home, dir: filepath.Join(home, "work"), origin: filepath.Join(home, "acme", "images.git")}
	j.set("PATH="+os.Getenv("PATH"), "HOME="+home, "GIT_CONFIG_NOSYSTEM=1",
		"KILN_PROGRAM="+abs(t, "testdata/kiln.sh"), "KILN_FILE="+manifest, "KILN_TOKEN="+token)
	if platform == "github" {
		j.set("GITHUB_ACTIONS=true", "GITHUB_SERVER_URL="+j.URL, "GITHUB_API_URL="+j.URL+"/api", "GITHUB_REPOSITORY=acme/images", "GITHUB_REF=refs/heads/main")
	} else {
		j.set("GITLAB_CI=true", "CI_SERVER_URL="+j.URL, "CI_API_V4_URL="+j.URL+"/api/v4", "CI_PROJECT_PATH=acme/images", "CI_PROJECT_ID=5",
			"CI_COMMIT_BRANCH=main", "CI_JOB_TOKEN=job-token")
	}
	write(t, filepath.Join(j.dir, manifest), "name: demo\n")
	write(t, filepath.Join(j.dir, lockFile), "kiln: 0.3.0\n")
	j.sh(`git init -q --bare -b main "$1" && git init -q -b main && git config user.name Person && git config user.email person@example.com &&
		git add . && git commit -qm Start && git push -q "$1" main && git config "http.$2/.extraheader" "Authorization: Basic left-by-checkout"`, j.origin, j.URL)
	return j
}

func (j *job) set(variables ...string) { j.env = append(j.env, variables...) }

func (j *job) tag() { j.set("GITHUB_REF=refs/tags/v1.0", "CI_COMMIT_TAG=v1.0", "CI_COMMIT_BRANCH=") }

func (j *job) try(script string, args ...string) (output string, code int) {
	j.t.Helper()
	cmd := exec.Command("bash", append([]string{"-eo", "pipefail", "-c", script, "job"}, args...)...)
	cmd.Dir, cmd.Env = j.dir, j.env
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		j.t.Fatal(err)
	}
	calls, _ := os.ReadFile(filepath.Join(j.home, "calls"))
	if strings.Contains(string(out)+string(calls), "s3cret") {
		j.t.Errorf("a secret is in the log or on a command line:\n%s%s", out, calls)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func (j *job) sh(script string, args ...string) string {
	j.t.Helper()
	out, code := j.try(script, args...)
	if code != 0 {
		j.t.Fatalf("%s: exit %d\n%s", script, code, out)
	}
	return out
}

// task runs the script, which must end with the code and print the text.
func (j *job) task(name string, wantCode int, wantText string) {
	j.t.Helper()
	if out, code := j.try(`"$@"`, abs(j.t, "kiln-ci.sh"), name); code != wantCode || !strings.Contains(out, wantText) {
		j.t.Fatalf("%s: exit %d, want %d and %q\n%s", name, code, wantCode, wantText, out)
	}
}

// wantPushed checks what the stand-in read from its pipes and its environment.
func (j *job) wantPushed() {
	j.t.Helper()
	for file, want := range map[string]string{"key": signingKey, "key-password": keyPassword + "\n", "password-file": registryPassword} {
		equal(j.t, file, read(j.t, filepath.Join(j.home, file)), want)
	}
}

// remote runs git in the forge's repository.
func (j *job) remote(args ...string) string {
	j.t.Helper()
	return strings.TrimSpace(j.sh(`git -C "$@"`, append([]string{j.origin}, args...)...))
}
