package ci

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const branch = "kiln/update-lock"

func onBoth(t *testing.T, test func(*testing.T, *job)) {
	t.Parallel()
	for _, platform := range []string{"github", "gitlab"} {
		t.Run(platform, func(t *testing.T) { test(t, newJob(t, platform)) })
	}
}

func TestBuildIsLockedWhenThereIsALock(t *testing.T) {
	j := newJob(t, "github")
	j.set("KILN_ARCH=amd64, arm64", "KILN_FORMAT=raw,vhd", "KILN_BUILD_ARGS=--offline *")
	j.task("build", 0, "")
	must(t, os.Remove(filepath.Join(j.dir, lockFile)))
	j.set("KILN_ARCH=", "KILN_FORMAT=", "KILN_BUILD_ARGS=")
	j.task("build", 0, "commit the one that it writes")
	equal(t, "calls", strings.ReplaceAll(read(t, filepath.Join(j.home, "calls")), "--file "+manifest+" ", ""), `config
build --locked --arch amd64 --format raw,vhd --set name=demo-amd64 --output out/amd64 --offline *
build --locked --arch arm64 --format raw,vhd --set name=demo-arm64 --output out/arm64 --offline *
config
build --arch amd64 --format qcow2 --set name=demo-amd64 --output out/amd64
`)
	j.set("BUILD_FAILS=1")
	j.task("build", 1, "")
}

func TestMisuse(t *testing.T) {
	onBoth(t, func(_ *testing.T, j *job) {
		j.task("deploy", 2, "is not a task")
		j.task("publish", 2, "runs for a tag")
		j.set("KILN_TOKEN=")
		j.task("update", 2, "set KILN_TOKEN")
		j.set("KILN_BRANCH=main")
		j.task("update", 2, "name another")
		j.tag()
		j.task("update", 2, "runs for a branch")
		j.task("publish", 1, "run the task build first")
		j.set("GITHUB_ACTIONS=", "GITLAB_CI=")
		j.task("publish", 2, "neither GitHub Actions nor GitLab CI")
		j.set("KILN_PROGRAM=", "KILN_VERSION=devel")
		j.task("build", 2, "no release")
		j.set("KILN_ARCH=x86")
		j.task("build", 2, "is not an architecture")
	})
}

func TestPublish(t *testing.T) {
	onBoth(t, func(t *testing.T, j *job) {
		j.tag()
		j.set("KILN_ARCH=amd64 arm64")
		j.task("build", 0, "")
		write(t, filepath.Join(j.dir, "out/amd64/stray"), "not listed")
		j.cut = "demo-arm64.qcow2"
		j.task("publish", 1, "upstream failure")
		equal(t, "uploads", j.uploaded(), "demo-amd64.qcow2")
		if j.release != nil && !j.release.Draft {
			t.Error("half a release is public")
		}

		j.task("publish", 0, "")
		if j.release != nil && (j.release.Draft || j.release.Tag != "v1.0" || len(j.uploads) != 3) {
			t.Errorf("release = %+v after %s", j.release, j.uploaded())
		}
		for name, content := range j.files {
			write(t, filepath.Join(j.home, "download", name), content)
		}
		equal(t, "download", j.sh(`cd ~/download && ls | wc -l && sha256sum -c SHA256SUMS`), "3\ndemo-amd64.qcow2: OK\ndemo-arm64.qcow2: OK\n")

		write(t, filepath.Join(j.dir, "out/arm64/demo-arm64.qcow2"), "damaged")
		j.task("publish", 1, "is not a whole build")
	})
}

func TestPublishLeavesOthersWorkAlone(t *testing.T) {
	j := newJob(t, "github")
	j.tag()
	j.task("build", 0, "")
	j.task("publish", 0, "release/7")
	j.release.Draft, j.release.Body = true, "Notes in progress"
	j.task("publish", 0, "")
	if !j.release.Draft {
		t.Error("a person's draft was published")
	}
	write(t, filepath.Join(j.dir, lockFile), "another lock")
	j.task("build", 0, "")
	j.task("publish", 1, "has another demo-amd64.qcow2")
	equal(t, "uploads", j.uploaded(), "demo-amd64.qcow2 SHA256SUMS")
	j.set("KILN_TOKEN=wrong")
	j.task("publish", 1, "Bad credentials")
}

func TestPush(t *testing.T) {
	onBoth(t, func(t *testing.T, j *job) {
		j.set("KILN_ARCH=amd64 arm64", "KILN_BUILD_ARGS=--secure-boot keys", "COSIGN_PASSWORD="+keyPassword)
		for _, name := range []string{"KILN_REPOSITORY", "KILN_TAG", "KILN_SIGNING_KEY"} {
			j.task("push", 2, "set "+name)
		}
		for _, step := range [][2]string{
			{"KILN_REPOSITORY=", "set KILN_REPOSITORY"},
			{"KILN_REPOSITORY=registry.example.com/os:v1", "no tag"},
			{"KILN_REPOSITORY=registry.example.com:5000/os", "runs for a tag"},
			{"KILN_TAG=nightly", "set KILN_SIGNING_KEY"},
			{"KILN_SIGNING_KEY=s3cret, but no key", "neither PEM nor the path"},
			{"KILN_REGISTRY_USERNAME=bot", "set both"},
		} {
			j.set(step[0])
			j.task("push", 2, step[1])
		}
		j.set("KILN_SIGNING_KEY="+signingKey, "KILN_REGISTRY_PASSWORD="+registryPassword)
		j.task("push", 0, "/os:nightly@sha256:1234")
		j.wantPushed()
		equal(t, "calls", read(t, filepath.Join(j.home, "calls")), "--file "+manifest+" push --locked --arch amd64,arm64 --key /dev/fd/3 "+
			"--username bot --password-file /dev/fd/4 --secure-boot keys registry.example.com:5000/os:nightly\n")

		j.tag()
		j.set("KILN_TAG=")
		j.sh(`bash -x "$1" push && "$1" build`, abs(t, "kiln-ci.sh"))
		j.task("push", 0, "/os:v1.0@")
		j.set("BUILD_FAILS=1")
		j.task("push", 1, "KILN_SIGNING_KEY: the password")
	})
}

func TestUpdate(t *testing.T) {
	onBoth(t, func(t *testing.T, j *job) {
		update := func(code int, text string, variables ...string) {
			t.Helper()
			j.sh("git checkout -q -- .")
			write(t, filepath.Join(j.dir, manifest), "name: changed by an earlier step\n")
			j.set(variables...)
			j.task("update", code, text)
		}
		update(0, "is up to date")
		const hostile = `vim "1" -> $(2) \n @3`
		update(1, "", "MOVED="+hostile, "BUILD_FAILS=1")
		equal(t, "branches", j.remote("branch"), "* main")

		update(0, "change/1", "BUILD_FAILS=")
		equal(t, "the commit", j.remote("log", "--format=%an: %s", "--name-only", "main.."+branch), "Kiln: Update my images/kiln.lock\n\n"+lockFile)
		equal(t, "the checkout", j.sh("git diff --cached --name-only && git log --format=%s"), "Start\n")
		if c := fmt.Sprint(j.changes); !strings.Contains(c, "\n    "+hostile) || !strings.Contains(c, ":main ") || !strings.Contains(c, ":"+branch+" ") {
			t.Errorf("changes = %s", c)
		}

		first := j.remote("rev-parse", branch)
		update(0, "change/1", "GIT_COMMITTER_DATE=2040-01-01T00:00:00Z")
		equal(t, "the branch after a run that moved nothing more", j.remote("rev-parse", branch), first)

		update(0, "change/1", "MOVED=vim 1 -> 3")
		equal(t, "commits", j.remote("rev-list", "--count", "main.."+branch), "1")
		equal(t, "the lock", j.remote("show", branch+":"+lockFile), "kiln: 0.3.0\nvim 1 -> 3")
		if len(j.changes) != 1 || !strings.Contains(fmt.Sprint(j.changes), "vim 1 -> 3") {
			t.Errorf("changes = %v", j.changes)
		}

		j.sh(`git push -qf "$1" "$(git commit-tree -p HEAD -m Mine HEAD^{tree}):refs/heads/$2"`, j.origin, branch)
		update(1, "someone else's commit")
		equal(t, "their commit", j.remote("log", "-1", "--format=%s", branch), "Mine")
	})
}
