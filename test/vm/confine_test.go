//go:build vm

package vm

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

const (
	confinedManifest = plain + `
image: {layers: [debug]}
roles: {control-plane: {count: 1}, worker: {count: 1}}
cluster:
  network: {encryption: wireguard, ipv6: {pods: "fd00:10:233::/56", services: "fd00:10:96::/112"}}` + sparedWork
	marker = "for-the-other-pod-only"
	// shortPatience is for a step of a cluster that has formed.
	shortPatience = 150 * time.Second
)

// TestConfinement has what only the image's own kernel can show: AppArmor, user namespaces, WireGuard and SCTP.
func TestConfinement(t *testing.T) {
	p := harness.New(t, confinedManifest)
	p.Up("--driver", "vm", "--memory", "3072")
	c := cluster{api: p.API(), lab: p.Lab()}
	t.Cleanup(func() {
		if t.Failed() {
			c.keepJournals(t)
		}
	})
	c.openShell(t, controlPlane, "")
	c.openShell(t, worker, "")
	var wg sync.WaitGroup
	wg.Go(func() { t.Run("AppArmor", c.appArmor) })
	wg.Go(func() { t.Run("user namespaces", c.userNamespaces) })
	t.Run("WireGuard hides both families", func(t *testing.T) { c.wantTunnel(t, true) })
	wg.Wait()
	t.Run("no node takes another's range or key", c.claims)
	t.Run("SCTP through a NetworkPolicy", c.sctp)
	t.Run("a connection outlives off and on", func(t *testing.T) { c.switchEncryption(t, p.For(t)) })
	t.Run("WireGuard after a reboot", func(t *testing.T) {
		before := c.node(t, worker)
		c.expect(t, worker, "", asHost("systemd-run --on-active=2 --timer-property=AccuracySec=1 systemctl reboot")...)
		soon(t, "the shutdown", func() error {
			return matches(c.node(t, worker).Status.Conditions.Get("Ready").Message, "node is shutting down")
		})
		eventually(t, "a new boot", func() error {
			n := c.node(t, worker)
			return matches(fmt.Sprint(n.Ready(), n.Status.NodeInfo.BootID != before.Status.NodeInfo.BootID), "true true")
		})
		if c.wantTunnel(t, true); c.node(t, worker).Annotations[podnet.KeyAnnotation] != before.Annotations[podnet.KeyAnnotation] {
			t.Error("the worker has another key")
		}
	})
}

func soon(t *testing.T, what string, try func() error) {
	t.Helper()
	harness.Eventually(t, shortPatience, what, func() error {
		err := try()
		if err != nil {
			time.Sleep(2 * time.Second)
		}
		return err
	})
}

func matches(got, pattern string) error {
	if !regexp.MustCompile(pattern).MatchString(got) {
		return fmt.Errorf("got %q, want %q", got, pattern)
	}
	return nil
}

// expect runs a command in a node's shell pod until its output matches.
func (c cluster) expect(t *testing.T, node, pattern string, command ...string) (output string) {
	t.Helper()
	soon(t, command[len(command)-1], func() (err error) {
		if output, err = c.exec(t.Context(), node, command...); err != nil {
			return err
		}
		return matches(output, pattern)
	})
	t.Logf("%s: %.300q", node, output)
	return output
}

func (c cluster) node(t *testing.T, name string) (n kube.Node) {
	soon(t, "the Node", func() (err error) {
		n, err = kube.Get[kube.Node](t.Context(), c.api, "/api/v1/nodes/"+name)
		return err
	})
	return n
}

// wantLog runs a script as root in a pod with CAP_SYS_ADMIN and a volume.
func (c cluster) wantLog(t *testing.T, name string, hostUsers bool, security object, script, pattern string) {
	t.Helper()
	c.create(t, pods, name, object{
		"nodeName": worker, "restartPolicy": "Never", "hostUsers": hostUsers, "securityContext": security,
		"volumes": []object{{"name": "data", "emptyDir": object{}}},
		"containers": []object{{
			"name": "probe", "image": osimage.ProbeRef, "command": []string{"sh", "-c", "exec 2>&1; " + script + "; echo end"},
			"securityContext": object{"runAsUser": 0, "capabilities": object{"add": []string{"SYS_ADMIN"}}},
			"volumeMounts":    []object{{"name": "data", "mountPath": "/data"}},
		}},
	})
	var log []byte
	soon(t, "the end of "+name, func() (err error) {
		if log, err = c.api.Raw(t.Context(), pods+"/"+name+"/log"); err != nil {
			return err
		}
		return matches(string(log), "end\n")
	})
	t.Logf("%s: %q", name, log)
	wantAll(t, string(log), pattern)
}

func (c cluster) appArmor(t *testing.T) {
	const script = "cat /proc/1/attr/current; busybox mknod /data/null c 1 3 && echo made; busybox mount -t tmpfs none /data && echo mounted"
	c.wantLog(t, "default", true, nil, script, `^cri-containerd.apparmor.d \(enforce\)\nmade\n.*denied.*\nend`)
	c.wantLog(t, "unconfined", true, object{"appArmorProfile": object{"type": "Unconfined"}}, script, `^unconfined\nmade\nmounted\n`)
}

func (c cluster) userNamespaces(t *testing.T) {
	byDefault := object{"type": "RuntimeDefault"}
	c.wantLog(t, "own-users", false, object{"appArmorProfile": byDefault, "seccompProfile": byDefault},
		"cat /proc/self/uid_map; grep Seccomp: /proc/self/status; touch /data/file; busybox stat -c %u /data/file; busybox mknod /data/null c 1 3",
		`^\s*0\s+[1-9]\d{4,}\s+65536\nSeccomp:\s2\n0\n.*not permitted`)
}

// serve has the worker's shell answer with the marker, and returns its two addresses.
func (c cluster) serve(t *testing.T) []string {
	return strings.Fields(c.expect(t, worker, `^10\.\S+\nfd00:\S+\n$`, "sh", "-c", "echo "+marker+" > /dev/shm/index.html; busybox httpd -p 8080 -h /dev/shm 2>/dev/null; "+
		`busybox ip -o addr show dev eth0 | busybox awk '/global/ { sub("/.*", "", $4); print $4 }'`))
}

// wantTunnel looks, on the control plane's card, for the marker that its pod fetches from the worker's.
func (c cluster) wantTunnel(t *testing.T, encrypted bool) {
	mtu, seen := 1450, `seen [2-9]\nwireguard 0\nfragments 0`
	if encrypted {
		mtu, seen = 1440, `seen 0\nwireguard [1-9]\d*\nfragments 0`
	}
	for _, node := range []string{controlPlane, worker} {
		c.expect(t, node, fmt.Sprint(mtu), "cat", "/sys/class/net/eth0/mtu")
	}
	at := c.serve(t)
	c.expect(t, controlPlane, fmt.Sprintf(`(?s)%s\n%[1]s\nwhole\nwhole\n.*%s`, marker, seen), asHost(fmt.Sprintf(`
		pod="nsenter -t $(pgrep -of '^sleep 86400') -n"; rm -f /run/card*
		tcpdump -Z root --immediate-mode -U -i $(ip route show default | cut -d' ' -f5) -w /run/card udp or port 8080 2>/run/card.log & dump=$!
		until grep -qs listening /run/card.log || ! kill -0 $dump; do sleep 1; done
		$pod curl -sS -m 20 http://%[1]s:8080/ 'http://[%[2]s]:8080/'
		$pod ping -c 1 -W 10 -M do -s %[3]d %[1]s >&2 && echo whole
		$pod ping -c 1 -W 10 -M do -s %[4]d %[2]s >&2 && echo whole
		sleep 1; kill $dump; wait
		echo seen $(grep -a -o %[5]s /run/card | wc -l)
		echo wireguard $(tcpdump -Z root -n -r /run/card udp port 51820 | wc -l)
		echo fragments $(tcpdump -Z root -n -r /run/card 'ip[6:2] & 0x3fff != 0' | wc -l)`, at[0], at[1], mtu-28, mtu-48, marker))...)
}

func (c cluster) claims(t *testing.T) {
	victim, at := c.node(t, worker), c.serve(t)
	for name, ranges := range map[string][]string{"same-range": victim.Spec.PodCIDRs, "same-key": nil} {
		thief := kube.Node{ObjectMeta: kube.ObjectMeta{Name: name, Annotations: victim.Annotations}, Spec: kube.NodeSpec{PodCIDRs: ranges}, Status: c.node(t, controlPlane).Status}
		_, err := kube.Create(t.Context(), c.api, "/api/v1/nodes", thief)
		harness.Must(t, err)
		defer func() { harness.Must(t, c.api.Delete(t.Context(), "/api/v1/nodes/"+name)) }()
	}
	// The worker sends from an address of the pod range that is not in its share.
	const count = "awk '/^Icmp: [0-9]/ { print $10 }' /proc/net/snmp"
	before := c.expect(t, controlPlane, `\d`, asHost(count)...)
	gateway, _, _ := strings.Cut(c.node(t, controlPlane).Spec.PodCIDRs[0], "/")
	c.expect(t, worker, "2 packets transmitted, 0 received", asHost("ip addr add 10.233.127.9/32 dev lo; ping -c 2 -W 2 -I 10.233.127.9 "+gateway+
		"; ip addr del 10.233.127.9/32 dev lo")...)
	c.expect(t, controlPlane, "^"+before+"$", asHost(count)...)
	c.expect(t, worker, " 1 received", asHost("ping -c 1 -W 5 "+gateway)...)
	if after := c.expect(t, controlPlane, `\d`, asHost(count)...); after == before {
		t.Error("the count misses a ping that arrived")
	}
	c.expect(t, controlPlane, marker, "sh", "-c", "wget -q -T 10 -O - http://"+at[0]+":8080/")
}

// inPodsNetwork runs the node's Python, since the probe image has nothing that speaks SCTP.
func inPodsNetwork(program string) []string {
	return []string{"busybox", "nsenter", "-t", "1", "-m", "--", "/usr/bin/python3", "-c", "import os, socket\n" + program}
}

func (c cluster) sctp(t *testing.T) {
	const policies = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies"
	at := c.serve(t)
	c.expect(t, worker, "", inPodsNetwork(`
for port in 7000, 7001:
    s = socket.socket(socket.AF_INET6, socket.SOCK_STREAM, socket.IPPROTO_SCTP); s.bind(("::", port)); s.listen()
    if not os.fork():
        os.closerange(0, 3)
        while True:
            c = s.accept()[0]; c.send(c.recv(9).upper()); c.close()`)...)
	client := inPodsNetwork(fmt.Sprintf(`
for family, host in (socket.AF_INET, %q), (socket.AF_INET6, %q):
    for port in 7000, 7001:
        s = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_SCTP); s.settimeout(4)
        try: s.connect((host, port)); s.send(b"echo"); print(s.recv(9).decode())
        except OSError as e: print("no:", e)`, at[0], at[1]))
	c.expect(t, controlPlane, `^(ECHO\n){4}$`, client...)
	c.create(t, policies, "sctp", object{"podSelector": object{}, "ingress": json.RawMessage(`[{"ports": [{"protocol": "SCTP", "port": 7000}]}]`)})
	defer func() { harness.Must(t, c.api.Delete(t.Context(), policies+"/sctp")) }()
	c.expect(t, controlPlane, `^(ECHO\nno: .*\n){2}$`, client...)
}

func (c cluster) switchEncryption(t *testing.T, p *harness.Project) {
	at := c.serve(t)
	c.expect(t, worker, "", "sh", "-c", "(sleep 9999 | nc -l -p 9000 > /dev/shm/heard) >/dev/null 2>&1 &")
	c.expect(t, controlPlane, "", "sh", "-c", "echo first > /dev/shm/said; (sleep 2; tail -f /dev/shm/said | nc "+at[0]+" 9000) >/dev/null 2>&1 &")
	c.expect(t, worker, "first", "cat", "/dev/shm/heard")
	for _, encryption := range []string{"none", "wireguard"} {
		began := time.Now()
		t.Log(p.Run("apply", "--yes", "--set", "cluster.network.encryption="+encryption))
		c.expect(t, controlPlane, "", "sh", "-c", "echo "+encryption+" >> /dev/shm/said")
		c.expect(t, worker, encryption, "cat", "/dev/shm/heard")
		t.Logf("the connection carried on within %.0f s of the apply's start", time.Since(began).Seconds())
		c.wantTunnel(t, encryption != "none")
	}
}
