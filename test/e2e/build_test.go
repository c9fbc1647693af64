//go:build e2e

package e2e

import (
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// untouched returns a check that the output folder holds the very files that it holds now.
func untouched(t *testing.T, p *harness.Project) func() {
	t.Helper()
	list := func() map[string]string {
		entries, err := os.ReadDir(p.Path("out"))
		harness.Must(t, err)
		files := map[string]string{}
		for _, e := range entries {
			info, err := e.Info()
			harness.Must(t, err)
			files[e.Name()] = fmt.Sprint(info.Size(), info.ModTime())
		}
		return files
	}
	before := list()
	return func() {
		t.Helper()
		if after := list(); !maps.Equal(before, after) {
			t.Errorf("the output was %v and is %v", before, after)
		}
	}
}

func refused(t *testing.T, r harness.Result, code int, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if r.Code != code || !strings.Contains(r.Stderr, part) {
			t.Errorf("want exit %d and %q, got exit %d and\n%s", code, part, r.Code, r.Stderr)
		}
	}
}

func TestBuildWithNothingToDo(t *testing.T) {
	builds.Enter(t)
	p := built(t)
	defer untouched(t, p)()
	cmd := p.Command("build", "--locked", "--offline", "--set", "cluster.network.dnsDomain=other.test")
	out, err := cmd.CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("up to date")) {
		t.Fatalf("%v\n%s", err, out)
	}
	// Processor time, since other tests may be running.
	if spent := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(); spent > 500*time.Millisecond {
		t.Errorf("it took %s", spent)
	}
}

func TestBuildReplacesOutputThatWasAltered(t *testing.T) {
	builds.Enter(t)
	p := built(t)
	want := harness.SHA256(t, p.Path("out", "demo.raw"))
	harness.Must(t, os.Truncate(p.Path("out", "demo.raw"), 1<<20))
	if p.Run("build"); harness.SHA256(t, p.Path("out", "demo.raw")) != want {
		t.Error("the disk was not made again")
	}
}

func TestBuildAddsAndDropsPinsAndMovesNone(t *testing.T) {
	builds.Enter(t)
	p := built(t)
	original := fileText(t, p.Path(lock.Name))
	if strings.Contains(original, "://") {
		t.Error("the lock holds a URL")
	}
	more := []string{"--set", "image.packages=[tcpdump]"}
	refused(t, p.Try(append([]string{"build", "--locked"}, more...)...), 2, "--locked", "tcpdump")

	changes := harness.Decode[[]lock.Change](t, p.Run(append([]string{"lock", "--json"}, more...)...))
	for _, c := range changes {
		if c.From != "" {
			t.Errorf("adding a package also %s", c)
		}
	}
	if !strings.Contains(fmt.Sprint(changes), "added package tcpdump") {
		t.Errorf("the changes are %v", changes)
	}
	refused(t, p.Try("build", "--locked"), 2, "no longer needs")
	if p.Run("build"); fileText(t, p.Path(lock.Name)) != original {
		t.Error("without the package, the lock is not as it was")
	}

	older := regexp.MustCompile(`(?m)^kiln: .*`).ReplaceAllString(original, "kiln: 0.0.1")
	harness.Must(t, os.WriteFile(p.Path(lock.Name), []byte(older), 0o644))
	refused(t, p.Try("build", "--locked"), 2, "Kiln 0.0.1 wrote it")
	if p.Run("build"); fileText(t, p.Path(lock.Name)) != original {
		t.Error("a newer Kiln changed more than its own version")
	}
}

func TestBuildStopsAtWrongInput(t *testing.T) {
	builds.Enter(t)
	p := built(t)
	defer untouched(t, p)()
	good := fileText(t, p.Path(lock.Name))
	refused(t, p.Try("build", "--set", "image.packages=[tcpdmup]"), 2, `did you mean "tcpdump"`)
	refused(t, p.Try("build", "--set", "image.components.containerd.version=2.1.0"), 2, "does not support containerd 2.1.0")
	refused(t, p.Try("build", "--format", "floppy"), 2, "qcow2")
	refused(t, p.Try("build", "--arch", "vax"), 2, "arm64")
	if fileText(t, p.Path(lock.Name)) != good {
		t.Error("the lock changed")
	}

	for what, pin := range map[string]string{
		"package": `(?s)(- name: hostname\n.*?sha256:)[0-9a-f]{8}`,
		"program": `(kubernetes: sha256:)[0-9a-f]{8}`,
		"module":  `(containernetworking/plugins v\S+ h1:).{8}`,
	} {
		altered := regexp.MustCompile(pin).ReplaceAllString(good, "${1}00000000")
		harness.Must(t, os.WriteFile(p.Path(lock.Name), []byte(altered), 0o644))
		t.Run(what, func(t *testing.T) { refused(t, p.For(t).Try("build"), 1, "checksum") })
	}
	harness.Must(t, os.WriteFile(p.Path(lock.Name), []byte(good), 0o644))
}

func TestAnInterruptedBuildLeavesTheOutputWhole(t *testing.T) {
	builds.Enter(t)
	p := built(t)
	defer untouched(t, p)()
	for signal, phase := range map[syscall.Signal]string{syscall.SIGINT: "Compressing", syscall.SIGKILL: "Writing"} {
		cmd := p.Command("build", "--set", "image.files=[{path: /etc/motd, content: other}]")
		if r := harness.During(t, cmd, phase, func() { harness.Must(t, cmd.Process.Signal(signal)) }); r.Err == nil {
			t.Errorf("the build outlived %s", signal)
		}
	}
}

func TestReferenceToolsAcceptTheImage(t *testing.T) {
	builds.Enter(t)
	p, dir := built(t), t.TempDir()
	run := func(tool string, args ...string) string {
		t.Helper()
		var complaints bytes.Buffer
		cmd := exec.Command(need.Tool(t, tool), args...)
		cmd.Dir, cmd.Stderr = p.Path("out"), &complaints
		out, err := cmd.Output()
		if err != nil || complaints.Len() > 0 {
			t.Fatalf("%s: %v\n%s%s", cmd, err, out, &complaints)
		}
		return string(out)
	}
	run("sha256sum", "--check", "--strict", "SHA256SUMS")
	if out := run("sfdisk", "--verify", "demo.raw"); !strings.Contains(out, "No errors detected") {
		t.Error(out)
	}
	type partition struct {
		Start, Size int64
		UUID        string
	}
	parts := harness.Decode[struct {
		PartitionTable struct{ Partitions []partition }
	}](t, run("sfdisk", "--json", "demo.raw")).PartitionTable.Partitions
	if len(parts) != 3 {
		t.Fatalf("the partitions are %v", parts)
	}
	cut := func(name string, part partition) string {
		path := filepath.Join(dir, name)
		run("dd", "if=demo.raw", "of="+path, "bs=1M", "iflag=skip_bytes,count_bytes", "conv=sparse", "status=none",
			fmt.Sprint("skip=", part.Start*512), fmt.Sprint("count=", part.Size*512))
		return path
	}
	if out := run("fsck.vfat", "-n", cut("esp", parts[0])); strings.Count(out, "\n") != 2 {
		t.Errorf("fsck.vfat has remarks:\n%s", out)
	}
	root, hash := cut("root", parts[2]), strings.ReplaceAll(parts[2].UUID+parts[1].UUID, "-", "")
	run("veritysetup", "verify", root, cut("verity", parts[1]), hash)

	// Every byte of every file is unpacked, and none is written.
	run("unsquashfs", "-pf", os.DevNull, root)
	contents, err := osimage.ParseContents([]byte(run("unsquashfs", "-cat", root, osimage.ContentsPath)))
	if err != nil || len(contents.Images) != 8 {
		t.Errorf("the image holds %+v, %v", contents, err)
	}
	for name := range contents.Components {
		if !strings.Contains(run("unsquashfs", "-cat", root, "/usr/share/doc/"+name+"/copyright"), "Apache License") {
			t.Errorf("the image lacks the licence of %s", name)
		}
	}
}

func TestKilnBootIsSmallAndStatic(t *testing.T) {
	builds.Enter(t)
	program, err := exec.Command(need.Tool(t, "unsquashfs"), "-cat", built(t).Path("out", "demo.root.squashfs"), "usr/bin/kiln-boot").Output()
	harness.Must(t, err)
	if len(program) > 20<<20 {
		t.Errorf("it has %d bytes", len(program))
	}
	f, err := elf.NewFile(bytes.NewReader(program))
	harness.Must(t, err)
	if f.Section(".interp") != nil {
		t.Error("it is linked dynamically")
	}
	info, err := buildinfo.Read(bytes.NewReader(program))
	harness.Must(t, err)
	for _, m := range info.Deps {
		if m.Path == "k8s.io/client-go" || strings.HasPrefix(m.Path, "go.etcd.io/etcd/server") {
			t.Errorf("it holds %s", m.Path)
		}
	}
}

// gVisor's shim takes minutes to compile, so its layer is left to TestEveryLayerHoldsNoSecret.
func TestImageHoldsNoSecret(t *testing.T) {
	builds.Enter(t)
	imageHoldsNoSecret(t, slices.DeleteFunc(slices.Clone(manifests.OptionalLayers()), func(name string) bool { return name == "gvisor" }))
}
