package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// FreeAddresses returns n different ports of loopback, each as HOST:PORT.
func FreeAddresses(t *testing.T, n int) (addresses []string) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		Must(t, err)
		defer l.Close() // Only at the end, so that no port comes twice.
		addresses = append(addresses, l.Addr().String())
	}
	return addresses
}

// Rendezvous is kiln serve, once for each member, on loopback. Its project is an operator's,
// and holds the members' state folders as member-0, member-1 and so on.
type Rendezvous struct {
	*Project
	Manifest manifests.Manifest
	State    *keyring.Keyring
	Members  []*exec.Cmd
}

// Serve adds the members' URLs to a manifest, and returns once all answer. They end with the test.
func Serve(t *testing.T, manifest string, members int, flags ...string) *Rendezvous {
	t.Helper()
	var free []string
	for _, address := range FreeAddresses(t, 2*members) {
		free = append(free, "https://"+address)
	}
	urls, peers := free[:members], free[members:]
	list, err := json.Marshal(urls)
	Must(t, err)
	manifest += fmt.Sprintf("rendezvous: {urls: %s}\n", list)
	r := &Rendezvous{Project: New(t, manifest)}
	r.Manifest, err = manifests.Parse("cluster.yaml", []byte(manifest), nil)
	Must(t, err)
	r.State, err = keyring.Open(r.Path(".kiln"), r.Manifest, time.Now())
	Must(t, err)
	for i, url := range urls {
		own := []string{"--listen", strings.TrimPrefix(url, "https://")}
		if members > 1 {
			own = append(own, "--peer", peers[i], "--peers", strings.Join(peers, ","))
		}
		r.startMember(append(own, flags...))
	}
	cert, err := r.State.Operator(time.Now())
	Must(t, err)
	for _, url := range urls {
		operator, err := client.New([]string{url}, r.State.Pin(), cert)
		Must(t, err)
		Eventually(t, 2*time.Minute, url, func() error {
			_, err := operator.Status(t.Context(), "")
			return err
		})
		operator.Close()
	}
	return r
}

func (r *Rendezvous) startMember(flags []string) {
	t, dir := r.t, r.Path(fmt.Sprint("member-", len(r.Members)))
	export, err := r.State.ExportServer()
	Must(t, err)
	_, _, err = keyring.Import(dir, "", export)
	Must(t, err)
	log, err := os.Create(dir + ".log")
	Must(t, err)
	cmd := r.Command(append([]string{"serve", "--state", dir}, flags...)...)
	cmd.Stderr = log
	Must(t, errors.Join(cmd.Start(), log.Close()))
	t.Cleanup(func() {
		_ = cmd.Wait() // The end of the test has killed it.
		if said, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("%s\n%s", flags, regexp.MustCompile(`(?m)^.*INFO.*\n`).ReplaceAll(said, nil))
		}
	})
	r.Members = append(r.Members, cmd)
}

// Address is that of the nth simulated machine. It is only ever stated, and never dialled.
func Address(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18, byte((n + 1) >> 8), byte(n + 1)})
}

// Enrol has a simulated machine enrol at these URLs, and returns its client.
type Enrol func(ctx context.Context, urls []string) (*client.Client, error)

// Machine makes a machine's key beforehand, so that a benchmark need not count it. It gives e the role's
// credential, and the manifest's Kubernetes unless it has one.
func (r *Rendezvous) Machine(role string, e protocol.Enrolment) (Enrol, error) {
	machine, err := r.Manifest.ForRole(role)
	if err != nil {
		return nil, err
	}
	ticket, err := r.State.Ticket(r.Manifest, machine)
	if err != nil {
		return nil, err
	}
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	if e.Credential = ticket.Credential; e.Kubernetes == "" {
		e.Kubernetes = r.Manifest.Image.Kubernetes
	}
	e.CSR, err = pki.NewCSR(key)
	return func(ctx context.Context, urls []string) (*client.Client, error) {
		c, err := client.New(urls, ticket.Pin, nil)
		if err != nil {
			return nil, err
		}
		defer c.Close()
		id, err := c.Enrol(ctx, e)
		if err != nil {
			return nil, err
		}
		cert, err := pki.KeyPair(id.Certificate, key)
		if err != nil {
			return nil, err
		}
		return client.New(urls, ticket.Pin, cert)
	}, err
}
