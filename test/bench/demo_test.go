//go:build bench && linux

package bench

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

var then = flag.String("then", "", "make `targets` that follow make demo in its Debian, and must pass")

// TestDemoFresh is make demo in a new Debian with every cache empty, beside only compiling its components whole.
// A run of both takes half an hour, so make bench leaves it out unless ROWS names it.
func TestDemoFresh(t *testing.T) {
	need.Root(t)
	p := harness.New(t, defaultManifest)
	p.Run("lock")
	locked, err := lock.Read(p.Path(lock.Name))
	harness.Must(t, err)

	var later error
	got := interleave(t, side{"compiling each component whole", func(t *testing.T) sample {
		return compileWhole(t, locked)
	}}, side{"kiln", func(t *testing.T) sample {
		cmd := exec.Command(harness.Source(t, ".ci", "fresh"), append([]string{"demo"}, strings.Fields(*then)...)...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		times := harness.Source(t, "out", "fresh", "times")
		harness.Must(t, os.RemoveAll(times))
		var loaded, took, user, system float64
		scan(t, "/proc/loadavg", "%f", &loaded)
		later = errors.Join(later, cmd.Run())
		scan(t, times, "demo %f %f %f passed", &took, &user, &system)
		return sample{wall: took, cpu: user + system, load: loaded}
	}})
	report(t, row{What: "`make demo` on a fresh machine", Metric: wall, Kiln: got[1], Beside: got[0], Must: 600, Aim: 360})
	report(t, row{What: "`make demo`, beside compiling whole", Metric: wall, Kiln: got[1], Beside: got[0], Ratio: true})
	harness.Must(t, later)
}

// freshMachine returns an environment whose caches are empty.
func freshMachine(t *testing.T) []string {
	dir := t.TempDir()
	t.Cleanup(func() {
		// Go makes its modules' folders read-only.
		harness.Must(t, exec.Command("chmod", "-R", "u+w", dir).Run())
	})
	return append(os.Environ(), "GOCACHE="+dir+"/go", "GOMODCACHE="+dir+"/modules")
}

// compileWhole builds the projects' own main packages: Kubernetes as seven programs, and CoreDNS with every plugin.
func compileWhole(t *testing.T, locked lock.File) sample {
	version := func(name string) string { return locked.Components[name].Version }
	kubernetes, coredns := gobuild.Kubernetes(version("kubernetes")), gobuild.CoreDNS(version("coredns"))
	tags := kubernetes.Programs[0].Tags
	kubernetes.Main, kubernetes.Programs = "", nil
	for _, name := range []string{"kubeadm", "kubectl", "kubelet", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"} {
		kubernetes.Programs = append(kubernetes.Programs, gobuild.Program{Name: name, Package: "k8s.io/kubernetes/cmd/" + name, Tags: tags})
	}
	coredns.Main, coredns.Programs[0].Package = "", coredns.Modules[0]

	// With GOMAXPROCS given and the memory unknown, Kiln leaves the go command to its defaults.
	tool, err := gobuild.Find(t.Context(), gobuild.Host{Environ: append(freshMachine(t), fmt.Sprint("GOMAXPROCS=", runtime.GOMAXPROCS(0)))})
	harness.Must(t, err)
	stop := stopwatch(t)
	for _, r := range []gobuild.Recipe{
		kubernetes, coredns, gobuild.Containerd(version("containerd")), gobuild.Etcd(version("etcd")),
		gobuild.Crictl(version("crictl")), gobuild.CNI(version("cni-plugins")),
	} {
		job := gobuild.Job{Dir: t.TempDir()}
		pins, err := tool.Resolve(t.Context(), job, r, tool.Version())
		harness.Must(t, err)
		_, err = tool.Compile(t.Context(), job, r, pins, "amd64")
		harness.Must(t, err)
		t.Logf("after %s: %s", r.Name, stop())
	}
	return stop()
}
