//go:build cluster

package software

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/standin"
)

// All of the app runs on the control plane, so that it outlives the worker. The etcd machine is no Node, and plays the client.
const (
	client      = "etcd-1"
	appManifest = `apiVersion: kiln/v1
name: app
image:
  packages: [curl]
  addons: [load-balancer, local-volumes, ./addons/cert-manager, ./addons/ingress, ./addons/shop]
cluster:
  network: {ipv6: {pods: "fd00:1::/56", services: "fd00:2::/112"}}
  apiServer: {podSecurity: {enforce: restricted}}
  node: {firewall: {default: deny}}
  addons:
    load-balancer: {addresses: [192.0.2.200-192.0.2.220, "fd00:3::1"]}
    local-volumes: {default: true}
    cert-manager: {}
    ingress: {}
    shop: {}
roles:
  worker: {count: 1}
  etcd: {count: 1}
`
)

// certManager returns its program and its chart. The program stays in out/upstream for the next run.
func certManager(t *testing.T) (program, chart string) {
	dir := t.TempDir()
	harness.Must(t, os.CopyFS(dir, os.DirFS("testdata/cert-manager")))
	program = harness.Source(t, "out", "upstream", fmt.Sprintf("cert-manager-%.6s%.6s", harness.SHA256(t, dir+"/go.mod"), harness.SHA256(t, dir+"/main.go")))
	run := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-mod=mod -trimpath -buildvcs=false"), t.Output()
		out, err := cmd.Output()
		harness.Must(t, err)
		return string(out)
	}
	if _, err := os.Stat(program); err != nil {
		run("build", "-ldflags=-s -w", "-o", program)
	}
	module := harness.Decode[struct{ Dir string }](t, run("mod", "download", "-json", "github.com/cert-manager/cert-manager"))
	return program, filepath.Join(module.Dir, "deploy/charts/cert-manager")
}

// writeAddons puts the user's add-ons into the project, and their images into a registry on loopback.
func writeAddons(n node) {
	t := n.t
	l, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	registry := l.Addr().String()
	program, chart := certManager(t)
	image := func(command string, layers ...v1.Layer) v1.Image {
		return standin.Image(t, v1.Config{Entrypoint: []string{command}, User: "1000"}, layers...)
	}
	// conda-forge's program needs the C library's loader.
	traefik := append(standin.Debian(t, "libc6").Entries(), standin.Copy(t, "/traefik", need.Tool(t, "traefik")))
	images := standin.Images{registry + "/traefik:test": image("/traefik", standin.Layer(t, traefik...))}
	shared := standin.Layer(t, standin.Copy(t, "/cert-manager", program))
	for _, name := range []string{"controller", "webhook", "cainjector"} {
		images[registry+"/"+name+":test"] = image("/"+name, shared, standin.Layer(t, standin.Link("/"+name, "cert-manager")))
	}
	images.Serve(t, l)

	files, fill := os.DirFS("testdata/app"), strings.NewReplacer("REGISTRY", registry, "CHART", chart)
	names, err := fs.Glob(files, "*/*")
	harness.Must(t, err)
	for _, name := range names {
		text, err := fs.ReadFile(files, name)
		harness.Must(t, errors.Join(err, os.MkdirAll(n.Path("addons", filepath.Dir(name)), 0o755), os.WriteFile(n.Path("addons", name), []byte(fill.Replace(string(text))), 0o644)))
	}
}

func TestAnAppCanBeReached(t *testing.T) {
	n := node{harness.New(t, appManifest), t, plane}
	n.step("build", func(n node) {
		writeAddons(n)
		n.Run("lock")
		n.Run("build")
		if lock, err := os.ReadFile(n.Path("kiln.lock")); !strings.Contains(string(lock), "go.universe.tf/metallb v") {
			n.t.Errorf("the lock does not pin MetalLB: %v", err)
		}
	})
	if !t.Failed() {
		n.step("lab", appIsReached)
	}
}

func appIsReached(n node) {
	const addresses = "kubectl get service traefik -o 'jsonpath={.status.loadBalancer.ingress[*].ip}'"
	const first, chosen, second, sixth = "198.18.0.211", "198.18.0.220", "198.18.0.230", "fd00:3::1"
	n.Up()
	defer func() {
		if n.t.Failed() {
			n.t.Log(n.sh("kubectl get -A pods,services,certificates,issuers,configurationstates,servicel2statuses -o wide; kubectl events -A --types Warning | tail -30"))
		}
	}()
	n.await(2*time.Minute, addresses, first+" "+sixth)
	n.await(3*time.Minute, "kubectl get certificate shop -o 'jsonpath={.status.conditions[?(@.type==\"Ready\")].status}'", "True")
	outside := n.on(client)
	outside.sh("echo " + n.sh(`kubectl get secret company -o 'jsonpath={.data.tls\.crt}'`) + " | base64 -d > /tmp/ca.crt")
	fetch := func(address string) string {
		return "curl -sS -m 2 --cacert /tmp/ca.crt --resolve shop.test:443:" + address + " https://shop.test/"
	}
	answering := func(address string) string { return "ip neighbour show " + address + " | grep -oP 'lladdr \\K\\S+'" }
	card := func(name string) string { return n.on(name).sh("cat /sys/class/net/eth0/address") }

	n.step("a page from the volume", func(n node) {
		n.on(client).await(time.Minute, fetch(first), "open")
		n.sh("for page in /var/lib/kiln/volumes/*/index.html; do echo sale > $page; done")
		n.on(client).expect(fetch(first), "sale")
		n.on(client).expect(answering(first), card(worker))
		n.on(client).expect("curl -so /dev/null --resolve shop.test:443:"+first+" https://shop.test/; echo $?", "60")
		n.expect("kubectl -n metallb-system get servicel2statuses --no-headers | awk '{print $2, $3, $4}'", "default traefik "+worker)
	})
	n.step("IPv6", func(n node) {
		for i, name := range []string{client, worker} {
			n.on(name).expect(fmt.Sprintf("for a in fe80 fd00:3; do ip address add $a::a%d/64 dev eth0 nodad; done", i), "")
		}
		// The lab gives no link-local address, and a speaker must have one before it announces.
		n.sh("kubectl -n metallb-system delete pod -l app.kubernetes.io/component=speaker --field-selector spec.nodeName=" + worker)
		n.on(client).await(time.Minute, fetch("["+sixth+"]"), "sale")
	})
	n.step("cert-manager's webhook", func(n node) {
		n.expect(`kubectl patch certificate company --type merge -p '{"spec": {"duration": "1s"}}' 2>&1 | grep -o 'denied the request'`, "denied the request")
	})
	n.step("the firewall", func(n node) {
		port := n.sh("kubectl get service traefik -o 'jsonpath={.spec.ports[0].nodePort}'")
		machine, _ := n.Lab().Node(worker)
		speaker := machine.Address.String() + ":7946"
		n.WantReach(harness.Place{Node: client}, []string{first + ":443"}, []string{speaker, machine.Address.String() + ":" + port, first + ":10250"})
		n.WantReach(harness.Place{Node: plane}, []string{speaker}, nil)
	})
	n.step("the Service's own settings", func(n node) {
		set := func(spec string) {
			n.expect(`kubectl patch service traefik -o name -p '{"spec": {`+spec+`}}'`, "service/traefik")
		}
		set(`"externalTrafficPolicy": "Local"`)
		n.on(client).await(30*time.Second, fetch(first)+" && "+answering(first), "sale\n"+card(plane))
		set(`"externalTrafficPolicy": "Cluster", "loadBalancerSourceRanges": ["198.18.0.2/32"]`)
		n.WantReach(harness.Place{Node: client}, nil, []string{first + ":443"})
		set(`"loadBalancerSourceRanges": null`)
		n.expect("kubectl annotate -o name service traefik metallb.io/loadBalancerIPs="+chosen+","+sixth, "service/traefik")
		n.on(client).await(30*time.Second, fetch(chosen), "sale")
		n.expect("kubectl annotate -o name service traefik metallb.io/loadBalancerIPs-", "service/traefik")
	})
	n.step("other addresses", func(n node) {
		n.Run("apply", "--yes", "--timeout", "2m", "--set", `cluster.addons.load-balancer.addresses=[`+second+`, "`+sixth+`"]`)
		n.await(20*time.Second, addresses, second+" "+sixth)
		n.on(client).await(20*time.Second, fetch(second), "sale")
		n.WantReach(harness.Place{Node: client}, nil, []string{chosen + ":443"})
	})
	n.step("nothing is denied to it", func(n node) {
		n.expect("kubectl -n metallb-system logs -l app.kubernetes.io/name=load-balancer --tail -1 | grep -i forbidden | head -5", "")
		n.expect("kubectl -n metallb-system get configurationstates --no-headers | awk '{print $2}' | xargs", "Valid Valid Valid")
	})
	n.step("the announcing node dies", func(n node) {
		address, _, _ := strings.Cut(n.sh(addresses), " ")
		n.on(client).expect(answering(address), card(worker))
		n.Run("lab", "stop", worker)
		n.on(client).await(time.Minute, fetch(address), "sale")
		n.on(client).expect(answering(address), card(plane))
	})
}
