package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// served is a manifest's folder, with kiln serve running in it.
type served struct {
	*testing.T
	file string
}

func (s served) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s served) execute(ctx context.Context, stdout, stderr io.Writer, args ...string) error {
	root, _ := newRoot()
	root.SetArgs(append(args, "--file", s.file))
	root.SetOut(stdout)
	root.SetErr(stderr)
	return root.ExecuteContext(ctx)
}

// background runs a command until the test ends, and returns the lines that it prints.
func (s served) background(args ...string) *bufio.Scanner {
	r, w, err := os.Pipe()
	s.check(err)
	ended := make(chan error, 1)
	go func() {
		defer w.Close()
		ended <- s.execute(s.Context(), w, w, args...)
	}()
	s.Cleanup(func() { s.check(errors.Join(<-ended, r.Close())) })
	return bufio.NewScanner(r)
}

func (s served) await(lines *bufio.Scanner, text string) {
	s.Helper()
	for lines.Scan() {
		if strings.Contains(lines.Text(), text) {
			return
		}
	}
	s.Fatalf("the command ended before it printed %q", text)
}

func (s served) prints(pattern string, args ...string) []byte {
	s.Helper()
	var out bytes.Buffer
	s.check(s.execute(s.Context(), &out, io.Discard, args...))
	if !regexp.MustCompile(pattern).Match(out.Bytes()) {
		s.Fatalf("kiln %s printed no %s:\n%s", strings.Join(args, " "), pattern, &out)
	}
	return out.Bytes()
}

// machine returns a function that enrols it, with user-data rendered now.
func (s served) machine(role, name, address string) func() (*client.Client, error) {
	m, err := (&globals{file: s.file}).manifestInUse()
	s.check(err)
	ring, err := keyring.Load(filepath.Join(filepath.Dir(s.file), ".kiln"), m)
	s.check(err)
	m.Rendezvous.URLs = []string{ring.LocalURL()}
	ticket, err := ring.Ticket(m, manifests.Machine{Role: role})
	s.check(err)
	key, err := pki.NewKey()
	s.check(err)
	csr, err := pki.NewCSR(key)
	s.check(err)
	return func() (*client.Client, error) {
		c, err := client.New(ticket.URLs, ticket.Pin, nil)
		s.check(err)
		id, err := c.Enrol(s.Context(), protocol.Enrolment{
			Credential: ticket.Credential, Hostname: name, Address: netip.MustParseAddr(address), Kubernetes: m.Image.Kubernetes, CSR: csr,
		})
		if err != nil {
			return nil, err
		}
		cert, err := pki.KeyPair(id.Certificate, key)
		s.check(err)
		return client.New(ticket.URLs, ticket.Pin, cert)
	}
}

func TestTheStarterStaysWithKilnServe(t *testing.T) {
	s := served{t, filepath.Join(t.TempDir(), "cluster.yaml")}
	s.check(os.WriteFile(s.file, []byte(manifests.Starter()), 0o600))
	s.await(s.background("serve", "--listen", "127.0.0.1:0"), "msg=serving")
	s.prints(`already serves`, "apply")
	// Keys that are marked as used would refuse this store at the next start.
	if keys, err := os.ReadFile(filepath.Join(filepath.Dir(s.file), ".kiln", "keys.json")); err != nil || bytes.Contains(keys, []byte(`"formed"`)) {
		t.Errorf("the keys are marked as used, or unreadable: %v", err)
	}
}

func TestOperatorsVerbs(t *testing.T) {
	s := served{t, filepath.Join(t.TempDir(), "cluster.yaml")}
	s.check(os.WriteFile(s.file, []byte("{apiVersion: kiln/v1, name: demo, rendezvous: {admission: {approval: manual}}}"), 0o600))
	s.await(s.background("serve", "--listen", "127.0.0.1:0"), "msg=serving")
	watch := s.background("status", "--watch", "--json")
	s.await(watch, `"health":"forming"`)

	enrol := s.machine("control-plane", "cp1", "192.0.2.11")
	if _, err := enrol(); protocol.CodeOf(err) != protocol.CodePending {
		t.Fatalf("got %v", err)
	}
	s.prints(`(?s)cp1 +control-plane +192.0.2.11 +pending.*kiln node approve cp1`, "status")
	s.prints(`Approved cp1`, "node", "approve", "cp1")
	plane, err := enrol()
	s.check(err)
	s.check(plane.Commit(t.Context(), protocol.Commit{Fence: 1}))
	s.check(plane.Report(t.Context(), protocol.Report{Phase: protocol.PhaseStarting, Serving: true, Error: "no route", Time: time.Now().Add(time.Hour)}))
	s.await(watch, `"health":"running"`)
	s.prints(`(?s)demo: running, 0 of 1 .*starting +\d+s.*its clock is 1h0m0s ahead.*last error: no route\n`, "status")
	s.prints(`"founder": "cp1"`, "status", "--json")

	if _, err := kube.FromKubeconfig(s.prints(`server: https://192.0.2.11:6443\n`, "kubeconfig", "--life", "15m")); err != nil {
		t.Fatal(err)
	}
	s.prints(`already serves`, "apply")
	s.prints(`Changed rendezvous.admission, roles`, "apply", "--set", "roles.control-plane.count=3", "--set", "rendezvous.admission.approval=automatic")
	for _, args := range [][]string{
		{"apply", "--set", "cluster.network.dnsDomain=other"}, {"kubeconfig", "--life", "0"}, {"node", "logs", "nobody"},
		{"node", "revoke", "nobody", "--yes"}, {"credential", "revoke", "--role", "", "--yes"}, {"credential", "rotate", "--overlap", "-1s"},
	} {
		if err := s.execute(t.Context(), io.Discard, io.Discard, args...); !errors.Is(err, manifests.ErrInput) {
			t.Errorf("kiln %s: %v", strings.Join(args, " "), err)
		}
	}

	old := s.machine("worker", "w1", "192.0.2.21")
	s.prints(`generation 1 for the role worker ended`, "credential", "revoke", "--role", "worker", "--yes")
	s.prints(`Generation 2`, "credential", "rotate")
	s.prints(`(?s)newest generation is 2.*up to generation 1 end at`, "credential", "list")
	_, errOld := old()
	if _, err := s.machine("worker", "w1", "192.0.2.21")(); err != nil || protocol.CodeOf(errOld) != protocol.CodeRefused {
		t.Fatalf("the new credential: %v; the old: %v", err, errOld)
	}
	s.prints(`Revoked cp1`, "node", "revoke", "cp1", "--yes")
	s.prints(`(?s)quorum-lost.*a restore is needed`, "status")
}
