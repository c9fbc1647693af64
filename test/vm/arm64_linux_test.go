//go:build vm

package vm

import (
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

// TestArm64Joins gives a control plane in a container an arm64 worker, so the cluster also has both architectures.
func TestArm64Joins(t *testing.T) {
	upgrades.Enter(t)
	// The control plane has a name server, so CoreDNS forwards, and needs one on every node.
	p := harness.New(t, plain+"roles: {worker: {count: 0, network: {nameservers: ["+labGateway+"]}}}\n")
	disk := build(t, p, "raw", "--arch", "arm64")
	harness.Must(t, os.Truncate(disk, 12*gib))
	p.Up()
	api, tap := p.API(), openTap(t, p.Network())

	l, payload := p.Lab(), p.Path("worker.ign")
	userData := p.Run("-f", l.ManifestPath(), "--state", l.Home(l.Rendezvous[0].Name), "render", "--role", "worker", "--platform", "qemu",
		"--set", `roles.worker.network.interfaces={port: {mac: "52:54:00:00:00:01", addresses: [198.18.0.250/24], routes: [{to: default, via: `+labGateway+`}]}}`)
	harness.Must(t, os.WriteFile(payload, []byte(userData), 0o600))
	tap.plug(start(t, qemu.Config{
		Arch: "arm64", MAC: net.HardwareAddr{0x52, 0x54, 0, 0, 0, 1}, Drives: []qemu.Drive{{Path: disk}},
		FirmwareFiles: map[string]string{protocol.FirmwareKey: payload}, KernelArgs: []string{"systemd.hostname=" + vmName},
	}).Cable)

	harness.Eventually(t, patience, "an arm64 Node that is Ready", func() error {
		n, err := kube.Get[kube.Node](t.Context(), api, "/api/v1/nodes/"+vmName)
		if err == nil && (!n.Ready() || n.Labels["kubernetes.io/arch"] != "arm64") {
			err = fmt.Errorf("it is %+v", n)
		}
		return err
	})
	t.Log(p.Run("check", "--timeout", "5m"))
}
