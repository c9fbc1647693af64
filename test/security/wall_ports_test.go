//go:build cluster

package security

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/test/harness"
)

var onSecondPlane = harness.Place{Node: "control-plane-2"}

func (w walled) ownPortsAreClosed() {
	etcd, statistics := w.at(onPlane, 2379, 2380), w.at(onBalancer, 9000)
	w.WantReach(onPlane, etcd, statistics)
	w.WantReach(inPlanePod, w.at(inWorkerPod, 9100), etcd)
	w.WantReach(onWorker, w.at(onBalancer, 6443), slices.Concat(etcd, statistics))
	w.WantReach(onBalancer, slices.Concat(w.at(onPlane, 6443, 10250), w.at(onWorker, 9100, 9101, 10250, 30001, 30002)), etcd)

	w.apply("roles.lb.firewall", fmt.Sprintf("{allow: [{port: 9000, from: [%s/32]}]}", w.address(onWorker)))
	w.WantReach(onWorker, statistics, nil)
	w.WantReach(onPlane, nil, statistics)
}

// tunnelScript sends one VXLAN packet to a node, as the pod network does, with a datagram for a pod's port 9 in it.
const tunnelScript = `
import socket, struct, sys
node, pod = sys.argv[1], socket.inet_aton(sys.argv[2])
ip = struct.pack("!BBHIBBH4s4s", 0x45, 0, 28, 0, 64, 17, 0, socket.inet_aton(sys.argv[3]), pod)
total = sum(struct.unpack("!10H", ip))
ip = ip[:10] + struct.pack("!H", 0xffff - total % 0xffff) + ip[12:]
frame = b"\x02\x6b" + pod[:3] + b"\0" + b"\x02\0\0\0\0\x01\x08\0" + ip + struct.pack("!4H", 9, 9, 8, 0)
socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(struct.pack("!II", 8 << 24, 1 << 8) + frame, (node, 4789))
`

func (w walled) tunnelIsClosed() {
	node, pod, source := w.address(onWorker), w.address(inWorkerPod), w.address(inPlanePod)
	arrived := func() string {
		r := w.TryAt(inWorkerPod, "awk", `/^Udp: [0-9]/ {print $3}`, "/proc/net/snmp")
		harness.Must(w.t, r.Err)
		return r.Stdout
	}
	for from, want := range map[harness.Place]bool{onPlane: true, onBalancer: false, inPlanePod: false, inTrustedPod: false} {
		before := arrived()
		harness.Must(w.t, w.TryAt(from, "python3", "-c", tunnelScript, node, pod, source).Err)
		if got := arrived() != before; got != want {
			w.t.Errorf("the packet from %v has arrived: %t", from, got)
		}
	}
}

func (w walled) firewallDenies() {
	w.apply("cluster.node.firewall.default", "deny",
		"roles.worker.firewall.allow", fmt.Sprintf("[{port: 9100, from: [%s/32]}, {port: 30000-30001}]", w.address(onBalancer)))
	w.wantDenied()
	w.WantSSH(onWorker.Node, "kiln", harness.NewSSHKey(w.t), "timeout")
	w.t.Log(w.Run("check"))
}

func (w walled) wantDenied() {
	w.t.Helper()
	w.WantReach(onBalancer, slices.Concat(w.at(onPlane, 6443), w.at(onWorker, 9100, 10256, 30001)), slices.Concat(w.at(onPlane, 2379, 10250, 30001), w.at(onWorker, 9101, 10250, 30002)))
	w.WantReach(inPlanePod, slices.Concat(w.at(inWorkerPod, 9100), w.at(onPlane, 10250), w.at(onWorker, 10250)), w.at(onWorker, 9100, 9101))
}

func (w walled) planeJoins() {
	w.settings["roles.control-plane.count"] = "3"
	w.Run("lab", "add", "--role", "control-plane", "--set", "roles.control-plane.count=3", "--timeout", "2m")
	etcd := w.at(onSecondPlane, 2379, 2380)
	w.WantReach(onPlane, etcd, nil)
	w.WantReach(inPlanePod, w.at(onSecondPlane, 6443), etcd)
	w.WantReach(onWorker, nil, etcd)
	w.wantDenied()
}

func (w walled) wallsLast() {
	wantBlock := func() {
		w.WantReach(inWorkerPod, overIPv4(cloudServices), metadataServices)
		w.WantReach(inTrustedPod, overIPv4(metadataServices), nil)
	}
	w.Exec(onWorker.Node, "systemctl", "stop", "kiln-boot")
	wantBlock()
	w.wantDenied()

	w.Run("lab", "stop", "rendezvous")
	defer w.Run("lab", "start", "rendezvous")
	w.Run("lab", "reboot", onWorker.Node, onSecondPlane.Node)
	w.wantFirstRead(inWorkerPod, false)
	w.wantFirstRead(inTrustedPod, true)
	// Pods start only with the API, which needs both members of etcd.
	wantBlock()
	w.wantDenied()
	w.WantReach(onWorker, w.at(onSecondPlane, 6443), w.at(onSecondPlane, 2379, 2380))
}

func (w walled) workerMoves() {
	old := w.address(onWorker)
	moved := strings.TrimRight(old, "0123456789") + "222"
	w.Exec(onWorker.Node, "sh", "-ec", `route=$(ip -4 route show default); ip address del $0/24 dev eth0; ip address add $1/24 dev eth0; ip route replace $route`, old, moved)
	harness.Eventually(w.t, time.Minute, "the control plane to admit the new address alone", func() error {
		if admitted := w.Exec(onPlane.Node, "nft", "list", "map", "inet", "kiln-firewall", "from-nodes"); !strings.Contains(admitted, moved+" ") || strings.Contains(admitted, old+" ") {
			return errors.New(admitted)
		}
		return nil
	})
	w.WantReach(inPlanePod, w.at(inWorkerPod, 9100), nil)
}
