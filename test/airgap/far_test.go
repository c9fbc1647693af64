//go:build cluster && linux

package airgap

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/vishvananda/netns"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/registry"
)

// siteAddress is the far machine's, on its own network and on the lab's.
const siteAddress = "198.18.0.1"

// isolate runs in new namespaces, hides the folders in its arguments, and lasts until its input ends.
const isolate = `set -e
ip link set lo up
ip address add ` + siteAddress + `/32 dev lo
for dir; do if [ -d "$dir" ]; then mount -t tmpfs -o ro none "$dir"; fi; done
echo ready
exec cat`

// far is a machine with no way out, no Go, and nothing of Kiln's.
type far struct {
	*harness.Project
	net netns.NsHandle
	// enter runs a program there, in the project's folder.
	enter []string
}

func newFar(t *testing.T) far {
	need.Root(t)
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	harness.Must(t, err)
	holder := exec.Command(need.Tool(t, "unshare"), "--net", "--mount", "sh", "-c", isolate, "sh",
		strings.TrimSpace(string(goRoot)), "/usr/local/go", "/usr/lib/go", "/usr/lib/golang", harness.Source(t))
	holder.Dir, holder.Stderr = "/", os.Stderr
	input, errIn := holder.StdinPipe()
	output, errOut := holder.StdoutPipe()
	harness.Must(t, errors.Join(errIn, errOut, holder.Start()))
	t.Cleanup(func() { harness.Must(t, errors.Join(input.Close(), holder.Wait())) })
	_, err = bufio.NewReader(output).ReadString('\n')
	harness.Must(t, err)

	home := t.TempDir()
	for _, tool := range []string{"tar", "runc", "nsenter"} {
		harness.Must(t, os.Symlink(need.Tool(t, tool), filepath.Join(home, tool)))
	}
	f := far{Project: harness.New(t, "apiVersion: kiln/v1\nname: unused\n")}
	harness.Must(t, errors.Join(os.Remove(f.Path("cluster.yaml")), os.Remove(f.Path("out")), os.RemoveAll(f.Path("kiln.lock"))))
	f.net, err = netns.GetFromPid(holder.Process.Pid)
	harness.Must(t, err)
	t.Cleanup(func() { f.net.Close() })
	f.enter = []string{
		need.Tool(t, "nsenter"), "--target", strconv.Itoa(holder.Process.Pid), "--net", "--mount",
		"env", "-i", "-C", f.Dir, "PATH=" + home, "HOME=" + home, "REGISTRY_PASSWORD=" + registry.Password,
	}
	f.Kiln = append(slices.Clone(f.enter), "bin/kiln")
	return f
}

// in returns the far side as a subtest uses it.
func (f far) in(t *testing.T) far {
	f.Project = f.For(t)
	return f
}

// withEmptyCache returns the far side with a cache that nothing has used.
func (f far) withEmptyCache(t *testing.T) far {
	f = f.in(t)
	f.Kiln = append(slices.Clone(f.enter), "KILN_CACHE="+t.TempDir(), "bin/kiln")
	return f
}

func (f far) program(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), f.enter[0], slices.Concat(f.enter[1:], args)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

// forward passes a listener's connections to the same address on the far machine.
func (f far) forward(ctx context.Context, l net.Listener) {
	for client, err := l.Accept(); err == nil; client, err = l.Accept() {
		var server net.Conn
		if harness.Inside(f.net, func() (err error) {
			server, err = new(net.Dialer).DialContext(ctx, "tcp4", l.Addr().String())
			return err
		}) != nil {
			client.Close()
			continue
		}
		for from, to := range map[net.Conn]net.Conn{client: server, server: client} {
			go func() {
				defer to.Close()
				_, _ = io.Copy(to, from)
			}()
		}
	}
}
