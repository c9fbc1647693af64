//go:build cluster && linux

package settings

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/test/harness"
)

const (
	hostileText = "-a \"b\" 'c'\n$(d) `e` %f {{ g }} \\h: #i é😀\t\nMIME-Version: 1\n"
	hostileKey  = `ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f é "a" 'b' $(id) {{ x }} %s MIME-Version: \n #`
)

func bothKinds() string {
	literal := func(text string) string {
		raw, _ := json.Marshal(text)
		return string(raw)
	}
	return `
apiVersion: kiln/v1
name: kinds
cluster:
  node:
    sshKeys: [` + literal(hostileKey) + `]
    userData:
      cloudInit:
        write_files: [{path: /etc/note, content: ` + literal(hostileText) + `}]
        users: [{name: ops}]
        runcmd: [touch /var/ran]
      ignition:
        storage: {files: [{path: /etc/note, contents: {source: "data:;base64,` + base64.StdEncoding.EncodeToString([]byte(hostileText)) + `"}}]}
        passwd: {users: [{name: ops}]}
        systemd:
          units:
            - {name: absent.service, enabled: false}
            - {name: other.service, mask: true}
            - {name: ran.service, enabled: true, contents: "[Service]\nExecStart=touch /var/ran\n[Install]\nWantedBy=multi-user.target\n"}
roles: {worker: {count: 1}}
nodes: {cp.example.com: {role: control-plane}}
`
}

func TestIgnitionIsAnEqual(t *testing.T) {
	nodes := map[string]string{"worker": "worker-1", "control-plane": "cp.example.com"}
	for _, role := range []string{"worker", "control-plane"} {
		t.Run(role, func(t *testing.T) {
			p := harness.New(t, bothKinds())
			p.Up("--ignition", role, "--timeout", "4m")
			p.Run("check")
			for _, node := range nodes {
				checkUserData(t, p, node, node == nodes[role])
			}
			if role == "worker" {
				checkFirstBootOnly(t, p, nodes[role])
			}
		})
	}
}

func checkUserData(t *testing.T, p *harness.Project, node string, ignition bool) {
	if ran := p.TryExec(node, "test", "-e", "/etc/.ignition-result.json").Err == nil; ran != ignition {
		t.Errorf("%s: Ignition ran: %t", node, ran)
	}
	for script, want := range map[string]string{
		"cat /etc/note": hostileText,
		"hostname":      node + "\n",
		"find /home/kiln/.ssh -type f -user kiln -exec cat {} + | grep .": hostileKey + "\n",
		"stat -c %a /etc/kiln/ticket.json":                                "600\n",
		"id -un ops; ls /var/ran":                                         "ops\n/var/ran\n",
		"systemctl --failed --no-legend":                                  "",
		// It exits with 2 after any warning.
		"cloud-init status --wait --long >&2": "",
	} {
		if r := p.TryExec(node, "sh", "-c", script); r.Err != nil || r.Stdout != want {
			t.Errorf("%s: %s: %v\n got %q\nwant %q", node, script, r.Err, r.Stdout, want)
		}
	}
}

func checkFirstBootOnly(t *testing.T, p *harness.Project, node string) {
	p.Exec(node, "sh", "-c", "echo changed > /etc/note; rm /var/ran")
	p.Run("lab", "reboot", node)
	harness.Eventually(t, 2*time.Minute, "the second boot", func() error {
		return p.TryExec(node, "sh", "-ec", "test -e /var/ran; journalctl -b -u kiln-boot | grep 'read the ticket'").Err
	})
	p.Exec(node, "cloud-init", "status", "--wait", "--long")
	if note := p.Exec(node, "cat", "/etc/note"); strings.TrimSpace(note) != "changed" {
		t.Errorf("Ignition ran again: %q", note)
	}
}
