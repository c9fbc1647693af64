//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

const payloadKey = `ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f é "a" 'b' $(id) {{ x }} %s \n #`

// The validators are Debian 13's own, from an image that Kiln builds.
const payloadManifest = `
apiVersion: kiln/v1
name: demo
image: {packages: [ignition]}
rendezvous: {urls: ["https://192.0.2.10:7443"]}
roles:
  worker:
    sshKeys:
      - |
        ` + payloadKey + `
nodes:
  no: {role: worker}
  cp1.example.com: {role: control-plane}
`

// readBack prints what cloud-init itself takes from a cloud-config.
const readBack = `
import sys
from cloudinit import distros, helpers, util
config = util.read_conf(sys.argv[1])
hostname, fqdn, _ = util.get_hostname_fqdn(config, None) if "fqdn" in config else (config["hostname"], None, None)
print(distros.fetch("debian")("debian", config, helpers.Paths({}))._select_hostname(hostname, fqdn), *config.get("ssh_authorized_keys", []), sep="\n")
`

func TestValidatorsAcceptUserData(t *testing.T) {
	builds.Enter(t)
	need.Root(t) // for chroot
	p := harness.New(t, payloadManifest)
	p.Run("build")
	root := filepath.Join(t.TempDir(), "root")
	if out, err := exec.Command(need.Tool(t, "unsquashfs"), "-no-progress", "-dest", root, "-excludes", p.Path("out", "demo.root.squashfs"),
		"usr/share/kiln", "usr/lib/modules", "usr/bin/kube*").CombinedOutput(); err != nil {
		t.Fatalf("unsquashfs: %v\n%s", err, out)
	}
	inRoot := func(program string, args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{"PATH=/usr/bin:/usr/sbin", "LANG=C.UTF-8"}, &syscall.SysProcAttr{Chroot: root, Cloneflags: syscall.CLONE_NEWNET}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	want := func(text, program string, args ...string) {
		t.Helper()
		if out, err := inRoot(program, args...); err != nil || out != text {
			t.Errorf("%s on %s: %v\n got %q\nwant %q", program, args[len(args)-1], err, out, text)
		}
	}

	for _, format := range []string{"cloud-init", "ignition"} {
		p.Run("render", "--all", "--format", format, "-o", filepath.Join(root, "tmp"))
	}
	for _, name := range []string{"role-control-plane", "role-worker", "node-no", "node-cp1.example.com"} {
		want("Valid schema /tmp/"+name+".yaml\n", "/usr/bin/cloud-init", "schema", "--config-file", "/tmp/"+name+".yaml")
		want("", "/usr/bin/ignition-validate", "/tmp/"+name+".ign")
	}
	want("no\n"+payloadKey+"\n", "/usr/bin/python3", "-c", readBack, "/tmp/node-no.yaml")
	want("cp1.example.com\n", "/usr/bin/python3", "-c", readBack, "/tmp/node-cp1.example.com.yaml")

	// Without its schema library, cloud-init would pass anything.
	harness.Must(t, os.WriteFile(filepath.Join(root, "tmp", "bad.yaml"), []byte("#cloud-config\nwrite_file: []\n"), 0o600))
	if out, err := inRoot("/usr/bin/cloud-init", "schema", "--config-file", "/tmp/bad.yaml"); err == nil || !strings.Contains(out, "write_file") {
		t.Errorf("cloud-init schema passes a wrong key: %s", out)
	}

	// Last, since it changes the root.
	t.Run("cloud-init suits the platforms", func(t *testing.T) { checkPlatforms(t, root) })
}
