//go:build cluster && linux

package airgap

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/registry"
)

var gibibytes = flag.Int64("gib", 1, "the size of the further image in the large bundle")

func checkMemory(t *testing.T, verb string, cmd *exec.Cmd, started time.Time) {
	t.Helper()
	peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10
	if t.Logf("bundle %s: at most %d MiB, for %s", verb, peak, time.Since(started).Round(100*time.Millisecond)); peak >= 300 {
		t.Errorf("bundle %s took over 300 MiB", verb)
	}
}

// measured runs a verb of kiln bundle, and returns its standard output.
func measured(t *testing.T, p *harness.Project, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd, started := p.Command(args...), time.Now()
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("kiln %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	checkMemory(t, args[1], cmd, started)
	return string(out)
}

// serve runs kiln bundle serve until the test ends. It returns the lines for the manifest, and the flags that reach it.
func (g gap) serve(t *testing.T, name string) (lines string, flags []string) {
	flags = []string{"--username", registry.Username, "--password-file", g.site.PasswordFile}
	dir := t.TempDir()
	stdout, errOut := os.Create(filepath.Join(dir, "stdout"))
	stderr, errErr := os.Create(filepath.Join(dir, "stderr"))
	cmd, started := g.far.Command(append([]string{"bundle", "serve", g.file(name), "--key", g.public, "--address", servedAt}, flags...)...), time.Now()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	harness.Must(t, errors.Join(errOut, errErr, cmd.Start(), stdout.Close(), stderr.Close()))
	t.Cleanup(func() {
		harness.Must(t, errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()))
		checkMemory(t, "serve", cmd, started)
	})
	harness.Eventually(t, 5*time.Minute, "kiln bundle serve", func() error {
		if said, err := os.ReadFile(stderr.Name()); err != nil || !bytes.Contains(said, []byte("serving on")) {
			return cmp.Or(err, errors.New(string(said)))
		}
		return nil
	})
	printed, err := os.ReadFile(stdout.Name())
	harness.Must(t, err)
	return string(printed), append(flags, "--ca", g.far.Path(".kiln/registry/ca.crt"))
}

func (g gap) large(t *testing.T) {
	layer := g.upstream.add(t, v1.MediaTypeImageLayer, zeros{}, *gibibytes<<30)
	caches, err := os.UserCacheDir()
	harness.Must(t, err)
	// The near side's cache is the user's own, and outlasts the test.
	cached := filepath.Join(cmp.Or(os.Getenv("KILN_CACHE"), filepath.Join(caches, "kiln")), "v1/blobs", layer.Digest.Encoded())
	t.Cleanup(func() { harness.Must(t, errors.Join(os.RemoveAll(cached), os.RemoveAll(g.file("large.kiln")))) })
	g.create(t, "large.kiln", "--image", g.upstream.publish(t, "airgap/large", layer))
	measured(t, g.far.Project, "bundle", "verify", g.file("large.kiln"))
	measured(t, g.far.Project, g.push("large.kiln", prefix)...)

	g.serve(t, "large.kiln")
	ca, err := os.ReadFile(g.far.Path(".kiln/registry/ca.crt"))
	harness.Must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: siteAddress}
	config.RootCAs.AppendCertsFromPEM(ca)
	var conn net.Conn
	harness.Must(t, harness.Inside(g.far.net, func() (err error) {
		conn, err = tls.Dial("tcp4", servedAt, config)
		return err
	}))
	defer conn.Close()
	req, err := http.NewRequest(http.MethodGet, "https://"+servedAt+"/v2/"+strings.Replace(g.upstream.host(), ":", "_", 1)+"/airgap/large/blobs/"+layer.Digest.String(), nil)
	harness.Must(t, err)
	req.SetBasicAuth(registry.Username, registry.Password)
	harness.Must(t, req.Write(conn))
	resp, err := http.ReadResponse(bufio.NewReader(conn), req)
	harness.Must(t, err)
	defer resp.Body.Close()
	if got, err := digest.FromReader(resp.Body); err != nil || got != layer.Digest {
		t.Errorf("the served layer is %s: %s, %v", got, resp.Status, err)
	}
}
