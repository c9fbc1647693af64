//go:build e2e

package e2e

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

const layeredManifest = `apiVersion: kiln/v1
name: layered
image:
  layers: [crun, debug, nfs, ./greeter]
  packages: [tcpdump]
  preload: [%q]
  files:
    - {path: /etc/greeting, content: "hello\n"}
    - {path: /usr/lib/sysusers.d/visitor.conf, content: "u visitor\n"}
cluster:
  node: {sshKeys: [%q]}
roles:
  control-plane: {count: 1, runs: [control-plane, worker]}
`

func TestLayersOnANode(t *testing.T) {
	labs.Enter(t)
	need.Root(t)
	public, private, err := ed25519.GenerateKey(nil)
	harness.Must(t, err)
	authorized, err := ssh.NewPublicKey(public)
	harness.Must(t, err)
	identity, err := ssh.MarshalPrivateKey(private, "")
	harness.Must(t, err)

	images, login, push := privateRegistry(t)
	app := push("app:1", tarball(t, openRoot(t, built(t))("/usr/lib/cni/host-local"), "host-local"))
	p := harness.New(t, fmt.Sprintf(layeredManifest, app, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(authorized)))))
	p.Env = []string{login}
	harness.Must(t, os.CopyFS(p.Path("greeter"), os.DirFS("testdata/greeter")))
	if r := p.Try("build"); r.Err != nil || strings.Contains(r.Stderr, "install script") {
		t.Fatalf("want no warning: %v\n%s", r.Err, r.Stderr)
	}
	images.Close()
	p.Up()

	const sshTo = "ssh -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error "
	on := func(script string) string {
		r := p.TryExec("control-plane-1", "sh", "-c", "exec 2>&1; "+script, "sh", string(pem.EncodeToMemory(identity)))
		return strings.TrimSpace(r.Stdout)
	}
	on(`umask 077; printf %s "$1" > /tmp/key`)
	for _, c := range [][2]string{
		{"systemctl is-system-running --wait", "running"},
		{sshTo + "-i /tmp/key kiln@127.0.0.1 sudo id -un", "root"},
		{sshTo + "kiln@127.0.0.1 true", "kiln@127.0.0.1: Permission denied (publickey)."},
		{sshTo + "-i /tmp/key root@127.0.0.1 true", "root@127.0.0.1: Permission denied (publickey)."},
		{"stat -c %U:%a /var/lib/greeter/greeting; cat /var/lib/greeter/greeting", "greeter:644\nhello"},
		{"id -un visitor", "visitor"},
		{"dpkg-query -W -f '${Status}' tcpdump", "install ok installed"},
		{"systemctl list-units --no-legend --type=service '*getty*' 'rpcbind*' 'nfs-server*'", ""},
		{"networkctl list --no-legend | awk '$5 != \"unmanaged\" {print $2}'", "eth0"},
		{"systemd-analyze cat-config systemd/timesyncd.conf | grep ^Fallback; resolvectl status | grep -i fallback", "FallbackNTP="},
		{"iptables --version | grep -o nf_tables", "nf_tables"},
		{"python3 -c 'import ssl; print(len(ssl.create_default_context().get_ca_certs()) > 100)'", "True"},
		{"test -s /var/log/journal/$(cat /etc/machine-id)/system.journal && echo kept", "kept"},
		// The container lab moves cloud-init's bytecode from /var/cache/python.
		{". /etc/os-release; test -d /run/kiln-lab/python/${BUILD_ID:?}/usr && echo kept", "kept"},
		{"journalctl -b -q -p warning -t systemd-tmpfiles -t systemd-sysusers -t sshd", ""},
	} {
		if got := on(c[0]); got != c[1] {
			t.Errorf("%s\ngave %q, want %q", c[0], got, c[1])
		}
	}

	const kubectl = "kubectl --kubeconfig /etc/kubernetes/admin.conf "
	harness.Eventually(t, time.Minute, "a pod with the RuntimeClass crun to be accepted", func() error {
		return p.TryExec("control-plane-1", strings.Fields(kubectl+"run crun --image "+osimage.ProbeRef+` --overrides {"spec":{"runtimeClassName":"crun"}} --command -- sleep 600`)...).Err
	})
	// crun, unlike runc, keeps a file called status for the sandbox and for the container.
	if got := on(kubectl + "wait --for condition=Ready --timeout 2m pod/crun >/dev/null; ls /run/containerd/runc/k8s.io/*/status | wc -l"); got != "2" {
		t.Errorf("%s containers run under crun:\n%s", got, on(kubectl+"describe pod crun"))
	}

	// The index lists an architecture that the root leaves out, and containerd must not mind.
	t.Run("a preloaded image runs", func(t *testing.T) {
		p.For(t).Exec("control-plane-1", strings.Fields(kubectl+"run app --image "+app+" --image-pull-policy Never --restart Never --command -- /host-local")...)
		p.For(t).Exec("control-plane-1", strings.Fields(kubectl+"wait pod/app --for jsonpath={.status.phase}=Succeeded --timeout 2m")...)
	})
}
