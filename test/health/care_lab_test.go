//go:build cluster && linux

package health

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

// tended is a lab that an operator looks at and acts on, with kiln and kubectl alone.
type tended struct {
	*harness.Project
	t *testing.T
}

func (c tended) step(name string, run func(tended)) {
	c.t.Run(name, func(t *testing.T) {
		in := tended{c.For(t), t}
		defer func() {
			if t.Failed() {
				t.Log(in.Try("status").Stdout, in.Try("etcd", "status").Stdout)
			}
		}()
		run(in)
	})
}

// says runs kiln, which must end with that exit code and print that.
func (c tended) says(code int, text, command string) string {
	c.t.Helper()
	began := time.Now()
	r := c.Try(strings.Fields(command)...)
	all := r.Stderr + r.Stdout
	c.t.Logf("kiln %s (%s)\n%s", command, time.Since(began).Round(100*time.Millisecond), all[max(len(all)-1500, 0):])
	if r.Code != code || !strings.Contains(all, text) {
		c.t.Errorf("got exit %d, want %d with %q", r.Code, code, text)
	}
	return r.Stdout
}

// within logs how long a condition took to hold.
func (c tended) within(limit time.Duration, what string, holds func() bool) {
	c.t.Helper()
	began := time.Now()
	for !holds() {
		if time.Sleep(500 * time.Millisecond); time.Since(began) > limit {
			c.t.Fatalf("not after %s: %s", limit, what)
		}
	}
	c.t.Logf("after %s: %s", time.Since(began).Round(100*time.Millisecond), what)
}

func (c tended) kubectlCommand(command string) *exec.Cmd {
	dir := c.Lab().Dir
	return exec.CommandContext(c.t.Context(), filepath.Join(dir, "kubectl"),
		append([]string{"--kubeconfig", filepath.Join(dir, "kubeconfig"), "--cache-dir", c.Path("kubectl-cache")}, strings.Fields(command)...)...)
}

func (c tended) kubectl(stdin, command string) (string, error) {
	cmd := c.kubectlCommand(command)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (c tended) mustKubectl(stdin, command string) string {
	c.t.Helper()
	out, err := c.kubectl(stdin, command)
	if err != nil {
		c.t.Fatalf("kubectl %s: %v\n%s", command, err, out)
	}
	return out
}

func (c tended) node(name string) protocol.NodeStatus {
	c.t.Helper()
	nodes := c.Status().Nodes
	at := slices.IndexFunc(nodes, func(n protocol.NodeStatus) bool { return n.Name == name })
	if at < 0 {
		c.t.Fatalf("the status has no %s", name)
	}
	return nodes[at]
}

func (c tended) stateFile(node, path string) string {
	return filepath.Join(c.Lab().Home(node), "state", path)
}
