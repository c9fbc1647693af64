//go:build vm

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// account is a user who is not root, with a home and a cache of their own.
type account struct {
	home string
	user syscall.SysProcAttr
}

func (a account) path(name ...string) string { return filepath.Join(a.home, filepath.Join(name...)) }

// command runs kiln in a process group of its own, as a shell would.
func (a account) command(args ...string) *exec.Cmd {
	cmd := exec.Command(a.path("bin", "kiln"), args...)
	a.user.Setpgid = true
	cmd.Dir, cmd.SysProcAttr = a.path("project"), &a.user
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + a.home, "TMPDIR=" + a.path("tmp")}
	return cmd
}

func (a account) run(t *testing.T, args ...string) string {
	t.Helper()
	out, err := a.command(args...).CombinedOutput()
	if err != nil || strings.ContainsAny(string(out), "\x1b\r") {
		t.Fatalf("kiln %s: %v\n%q", strings.Join(args, " "), err, out)
	}
	return string(out)
}

// during runs kiln, and calls act with its process group once it has printed a line that holds the words.
func (a account) during(t *testing.T, words string, act func(group int), args ...string) error {
	t.Helper()
	cmd := a.command(args...)
	r := harness.During(t, cmd, words, func() { act(-cmd.Process.Pid) })
	t.Logf("kiln %s\n%s", strings.Join(args, " "), r.Stderr)
	return r.Err
}

// leftOver lists what no command may leave.
func (a account) leftOver() (left []string) {
	for _, pattern := range []string{"tmp/*", ".cache/kiln/v1/tmp/*", "project/.kiln/lab*", "project/.kiln.*", "project/out/.*"} {
		found, _ := filepath.Glob(a.path(pattern))
		left = append(left, found...)
	}
	return append(left, harness.Traces(&lab.Lab{Dir: a.path("project", ".kiln", "lab"), ID: "no cgroup has this name"})...)
}

// withoutRoot builds the image from a release and its lock, interrupts and prunes on the way, renders, and boots the image.
func withoutRoot(t *testing.T, release, lockFile, image string) {
	// t.TempDir is closed to other users.
	home, err := os.MkdirTemp("", "kiln-user-")
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, os.RemoveAll(home)) })
	a := account{home: home}
	pins, err := lock.Read(lockFile)
	harness.Must(t, err)
	seedCache(t, a.path(".cache", "kiln"), pins)
	harness.Must(t, os.CopyFS(a.path("bin"), os.DirFS(release)))
	harness.Must(t, os.Mkdir(a.path("tmp"), 0o755))
	copyFile(t, lockFile, a.path("project", lock.Name))
	a.user = handOver(t, home)
	a.run(t, "init")
	t.Log(a.run(t, "doctor"))

	interrupt := func(t *testing.T, words string, after time.Duration, args ...string) {
		t.Helper()
		err := a.during(t, words, func(group int) { time.Sleep(after); _ = syscall.Kill(group, syscall.SIGINT) }, args...)
		if left := a.leftOver(); err == nil || len(left) > 0 {
			t.Errorf("after Ctrl-C at %q it ended with %v, and left %q", words, err, left)
		}
	}
	for _, phase := range []string{"Assembling", "Compressing"} {
		interrupt(t, phase, 200*time.Millisecond, "build", "--locked", "--offline")
	}
	interrupt(t, "Making the initrd", 0, "build", "--locked", "--offline")
	if _, err := os.Stat(a.path("project", "out")); err == nil {
		t.Error("an interrupted build left its folder")
	}
	a.run(t, "build", "--locked", "--offline")
	if got := harness.SHA256(t, a.path("project", "out", "demo.raw")); got != image {
		t.Errorf("this user's image is %s, and not %s", got, image)
	}
	a.run(t, "render", "--role", "worker", "--seed", "seed.img", "--set", "rendezvous.urls=[https://192.0.2.10:7443]")

	t.Run("lab", func(t *testing.T) {
		if err := qemu.Available("amd64"); err != nil {
			need.Missing(t, err.Error())
		} else if runtime.GOARCH != "amd64" {
			t.Skip("a lab boots the host's architecture, and this cache has amd64")
		}
		up := []string{"lab", "up", "--set", "roles.worker.count=0"}
		defer a.run(t, "lab", "down")
		interrupt(t, "overrides", 0, up...)
		interrupt(t, "booting", 0, up...)
		a.run(t, append(up, "--no-wait")...)
		harness.Eventually(t, 15*time.Minute, "the image to boot", func() error {
			if console := a.run(t, "lab", "console", "control-plane-1"); !strings.Contains(console, "kiln-boot[") {
				return fmt.Errorf("the console shows:\n%s", console)
			}
			return nil
		})
		t.Log(a.run(t, "lab", "console", "control-plane-1"))
	})

	// Offline, the build could not replace what a prune took from under it.
	prune := a.command("cache", "prune", "--all")
	t.Log(a.run(t, "cache"))
	harness.Must(t, a.during(t, "Assembling", func(int) { harness.Must(t, prune.Start()) },
		"build", "--locked", "--offline", "--set", "image.files=[{path: /etc/motd, content: other}]"))
	harness.Must(t, prune.Wait())
	if got := a.run(t, "cache"); !strings.HasSuffix(got, "holds 0.0 MiB\n") || len(a.leftOver()) > 0 {
		t.Errorf("%sand left over are %q", got, a.leftOver())
	}
}
