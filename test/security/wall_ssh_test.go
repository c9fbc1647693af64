//go:build cluster

package security

import (
	"fmt"
	"time"

	"github.com/kiln/kiln/test/harness"
)

// keysFollow is given the keys in the worker's user-data: one in sshKeys, and one for the account ops.
func (w walled) keysFollow(leaver, fragment harness.SSHKey) {
	const notListening, wrongKey = "connection refused", "unable to authenticate"
	machines := []string{onPlane.Node, onBalancer.Node, onWorker.Node}
	w.WantSSH(onPlane.Node, "kiln", leaver, notListening)
	w.WantSSH(onBalancer.Node, "kiln", leaver, notListening)
	w.WantSSH(onWorker.Node, "ops", fragment, "")
	open, err := w.WantSSH(onWorker.Node, "kiln", leaver, "").NewSession()
	harness.Must(w.t, err)
	harness.Must(w.t, open.Start("sleep 9999"))
	ended := make(chan error, 1)
	go func() { ended <- open.Wait() }()

	responder := harness.NewSSHKey(w.t)
	one := fmt.Sprintf("[%q]", responder)
	w.apply("roles.control-plane.sshKeys", one, "roles.lb.sshKeys", one, "roles.worker.sshKeys", fmt.Sprintf("[%q, %q]", leaver, responder))
	for _, name := range machines {
		session, err := w.WantSSH(name, "kiln", responder, "").NewSession()
		harness.Must(w.t, err)
		if out, err := session.CombinedOutput("sudo id -un"); string(out) != "root\n" {
			w.t.Errorf("sudo on %s: %q (%v)", name, out, err)
		}
	}
	select {
	case err := <-ended:
		w.t.Errorf("a new key has ended a session: %v", err)
	default:
	}

	w.apply("roles.control-plane.sshKeys", "[]", "roles.lb.sshKeys", "[]", "roles.worker.sshKeys", one, "roles.worker.userData", "{}")
	w.WantSSH(onWorker.Node, "kiln", leaver, wrongKey)
	w.WantSSH(onWorker.Node, "ops", fragment, wrongKey)
	w.WantSSH(onWorker.Node, "kiln", responder, "")
	w.WantSSH(onPlane.Node, "kiln", responder, notListening)
	w.WantSSH(onBalancer.Node, "kiln", responder, notListening)
	select {
	case <-ended:
	case <-time.After(10 * time.Second):
		w.t.Error("the session of a key that was taken away goes on")
	}
	for _, name := range machines {
		if failed := w.Exec(name, "systemctl", "--failed", "--no-legend"); failed != "" {
			w.t.Errorf("on %s: %s", name, failed)
		}
	}
}
