//go:build cluster || bench

// Package scale counts what a large cluster costs each of its nodes, against a real API server.
package scale

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/builder/format/squashfs"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// programsVariable names the folder with the image's programs, for a test that is in its own network.
const programsVariable = "KILN_SCALE_PROGRAMS"

var ownAddress = netip.MustParseAddr("192.0.2.1")

func TestMain(m *testing.M) { harness.Main(m) }

// inOwnNetwork runs the test again in a new network namespace, where it returns the folder
// with the programs. It takes a process, since goroutines do not stay on a thread.
func inOwnNetwork(t *testing.T) (programs string, inside bool) {
	if programs = os.Getenv(programsVariable); programs != "" {
		underlay := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "eth0", MTU: 1500}}
		harness.Must(t, errors.Join(netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}), netlink.LinkAdd(underlay),
			netlink.AddrAdd(underlay, &netlink.Addr{IPNet: netlink.NewIPNet(ownAddress.AsSlice())})))
		return programs, true
	}
	need.Root(t)
	path := filepath.Dir(need.Tool(t, "nft")) + ":" + os.Getenv("PATH")
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=20m", "-test.run=^"+t.Name()+"$")
	again.Env = append(again.Environ(), "PATH="+path, programsVariable+"="+programsOfTheImage(t))
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	again.Stdout, again.Stderr = t.Output(), t.Output()
	harness.Must(t, again.Run())
	return "", false
}

func programsOfTheImage(t *testing.T) (dir string) {
	p := harness.New(t, "apiVersion: kiln/v1\nname: scale\n")
	p.Run("build")
	file, err := os.Open(p.Path("out", "scale.root.squashfs"))
	harness.Must(t, err)
	defer file.Close()
	root, err := squashfs.Open(file)
	harness.Must(t, err)
	dir = t.TempDir()
	// Kubernetes is one program, which acts as the one that it is called as.
	for name, from := range map[string]string{"etcd": "/usr/bin/etcd", "kube-apiserver": "/usr/bin/kubelet"} {
		entry, ok := root.Follow(from)
		if !ok {
			t.Fatalf("the image has no %s", from)
		}
		program, err := entry.Content.ReadAll()
		harness.Must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, name), program, 0o755)))
	}
	return dir
}

// cluster is a bare API server and its etcd, on loopback.
type cluster struct {
	t     *testing.T
	ca    *pki.Authority
	admin *kube.Client
}

func startCluster(t *testing.T, programs string, authorization ...string) cluster {
	flags := cmp.Or(strings.Join(authorization, " "), "--authorization-mode RBAC")
	dir := t.TempDir()
	ca, err := pki.NewAuthority("scale", time.Now(), time.Hour)
	harness.Must(t, err)
	c := cluster{t: t}
	c.ca, err = pki.ParseAuthority(ca)
	harness.Must(t, err)
	server, err := c.ca.Issue(pki.Leaf{Name: "kube-apiserver", Hosts: []string{"127.0.0.1"}, Server: true}, time.Now())
	harness.Must(t, err)
	for name, text := range map[string]string{"ca.crt": ca.Certificate, "server.crt": server.Certificate, "server.key": server.Key} {
		harness.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for name, args := range map[string]string{
		"etcd": "--data-dir data --unsafe-no-fsync --log-level error",
		"kube-apiserver": "--etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address " + ownAddress.String() + " --endpoint-reconciler-type none" +
			" " + flags + " --client-ca-file ca.crt --tls-cert-file server.crt --tls-private-key-file server.key --service-cluster-ip-range 10.255.0.0/24" +
			" --service-account-issuer https://scale.invalid --service-account-key-file server.key --service-account-signing-key-file server.key",
	} {
		var log bytes.Buffer
		cmd := exec.CommandContext(t.Context(), filepath.Join(programs, name), strings.Fields(args)...)
		cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = dir, &log, &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		harness.Must(t, cmd.Start())
		t.Cleanup(func() {
			if _ = cmd.Wait(); t.Failed() {
				t.Logf("the end of the log of %s:\n%s", name, log.Bytes()[max(log.Len()-2000, 0):])
			}
		})
	}
	c.admin = c.client(pki.Leaf{Name: "admin", Group: "system:masters", Client: true}, &atomic.Int64{})
	harness.Eventually(t, 3*time.Minute, "the API server", func() error {
		if _, err := c.admin.Raw(t.Context(), "/readyz"); err != nil {
			return err
		}
		return join.Install(t.Context(), c.admin, nil)
	})
	return c
}

// client counts the bytes that it receives.
func (c cluster) client(as pki.Leaf, received *atomic.Int64) *kube.Client {
	pair, err := c.ca.Issue(as, time.Now())
	harness.Must(c.t, err)
	certificate, err := pair.TLS()
	harness.Must(c.t, err)
	roots := x509.NewCertPool()
	roots.AddCert(c.ca.Certificate)
	return kube.Over("https://127.0.0.1:6443", &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{*certificate}}, ForceAttemptHTTP2: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return countingConn{conn, received}, err
		},
	})
}

type countingConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}
