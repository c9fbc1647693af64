//go:build cluster

package lifecycle

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

// TestApply starts with one control plane, so that those that join later show what kubeadm's ConfigMaps hold.
func TestApply(t *testing.T) {
	c := up(t, "roles: {control-plane: {count: 1}, worker: {count: 1}}\n")
	e := &edits{}
	stage := func(name string, run func(edited)) bool {
		return c.stage(name, func(c cluster) { run(edited{c, e}) })
	}
	stage("refusals change nothing", refusals)
	stage("labels and taints", labelsAndTaints)
	stage("a deletion needs consent", deletionNeedsConsent)
	stage("the kubelet and containerd", kubeletAndContainerd)
	stage("a bad kubelet flag is undone", badKubeletFlag)
	stage("a bad containerd configuration is undone", badContainerdConfig)
	stage("a power cut in a turn", powerCut)
	stage("a node that was off catches up", catchUp)
	stage("kube-proxy and DNS", proxyAndDNS)
	stage("a bad kube-proxy configuration is undone", badProxyConfig)
	stage("a patch", podPatch)
	stage("feature gates", featureGates)
	if !stage("one control plane becomes three", growToThree) {
		return
	}
	stage("the API server", apiServerSettings)
	stage("a bad API server flag is undone", badAPIServerFlag)
	stage("etcd", etcdFlags)
}

const systemMaps = "/api/v1/namespaces/kube-system/configmaps/"

var threePlanes = []string{firstPlane, "control-plane-2", "control-plane-3"}

func refusals(c edited) {
	defer c.restartsOnly(nil, firstPlane, theWorker)()
	for key, value := range map[string]string{
		"cluster.network.pods": "10.8.0.0/16", "cluster.apiServer.encryption.provider": "none", "cluster.etcd.args.data-dir": "/var/lib/other", "image.kubernetes": "1.36.3",
	} {
		c.refuses(2, key+" cannot be changed", c.command([]string{key + "=" + value, "cluster.logLevel=2"})...)
	}
	c.refuses(2, "kubelet.args.root-dir cannot be changed for worker-1", c.command([]string{"roles.worker.kubelet.args.root-dir=/var/lib/other"})...)

	c.says("on control-plane-1, one at a time while the others are healthy: restarts kube-scheduler", c.command([]string{"cluster.scheduler.args.profiling=false"}, "--dry-run")...)
	c.says("machines get it from kiln build and kiln upgrade", c.command([]string{"image.packages=[htop]"}, "--dry-run")...)
	c.says("only new machines get it", c.command([]string{"cluster.node.userData.cloudInit={runcmd: [date]}"}, "--dry-run")...)
	c.says("already serves this manifest.", c.command(nil)...)
}

func labelsAndTaints(c edited) {
	defer c.restartsOnly(nil, firstPlane, theWorker)()
	api := c.API()
	harness.Must(c.t, kube.Patch(c.t.Context(), api, nodes+theWorker, json.RawMessage(`{"metadata": {"labels": {"by": "hand"}}, "spec": {"taints": [{"key": "hand", "effect": "PreferNoSchedule"}]}}`)))
	want := func(labels, taints string) {
		c.t.Helper()
		n, err := kube.Get[kube.Node](c.t.Context(), api, nodes+theWorker)
		harness.Must(c.t, err)
		if got := fmt.Sprint(n.Labels["by"], n.Labels["site"], n.Labels["node-role.kubernetes.io/db"]); got != labels || fmt.Sprint(n.Spec.Taints) != taints {
			c.t.Errorf("the Node has %q and %v, want %q and %s", got, n.Spec.Taints, labels, taints)
		}
	}
	c.Run(c.command([]string{"roles.worker.labels={site: ams, node-role.kubernetes.io/db: x}", "roles.worker.taints=[a=1:NoSchedule, b:NoSchedule]"})...)
	want("handamsx", "[{hand  PreferNoSchedule} {a 1 NoSchedule} {b  NoSchedule}]")
	c.Run(c.command([]string{"roles.worker.labels={site: fra}", "roles.worker.taints=[a=2:NoSchedule]"})...)
	want("handfra", "[{hand  PreferNoSchedule} {a 2 NoSchedule}]")
	c.await("a new Node would get them too", func() error {
		return c.TryExec(theWorker, "grep", "-e", "--register-with-taints=a=2:NoSchedule ", "/var/lib/kubelet/kubeadm-flags.env").Err
	})
	c.refuses(2, "the pods on worker-1 that do not tolerate c:NoExecute", c.command([]string{"roles.worker.taints=[c:NoExecute]"})...)
	c.apply()
	want("hand", "[{hand  PreferNoSchedule}]")
}

func deletionNeedsConsent(c edited) {
	const made = "/api/v1/namespaces/default/configmaps/made"
	// The API refuses the Secret, in words that quote its value.
	const objects = `{apiVersion: v1, kind: ConfigMap, metadata: {name: made, namespace: default}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: default}, stringData: {pin: 20481024}}`
	harness.Must(c.t, os.Mkdir(c.Path("own"), 0o755))
	harness.Must(c.t, os.WriteFile(c.Path("own", "all.yaml"), []byte(objects), 0o644))
	out := c.Run(c.command([]string{"image.addons=[./own]", "cluster.addons={own: {}}"}, "--json")...)
	if changed := harness.Decode[protocol.Applied](c.t, out).Changed; !slices.Equal(changed, []string{"cluster.addons"}) {
		c.t.Errorf("changed is %q", changed)
	}
	c.awaitNode(firstPlane, "shows the refusal", func(n protocol.NodeStatus) bool { return strings.Contains(n.Error, "Secret login") })
	if shown := c.Run("status") + c.Run("node", "logs", firstPlane); strings.Contains(shown, "20481024") {
		c.t.Errorf("the Secret's value shows in\n%s", shown)
	}
	c.refuses(2, "add --yes", c.command(nil)...)
	c.says("ConfigMap made, of the add-on own", c.command(nil, "--dry-run")...)
	c.awaitText(made, "kiln/addon")
	c.says("Changed cluster.addons.", c.command(nil, "--yes")...)
	c.awaitGone(made)
}

func proxyAndDNS(c edited) {
	c.apply("cluster.dns.hosts={old.example: [192.0.2.1]}", "cluster.kubeProxy.config.metricsBindAddress=127.0.0.1:10349",
		`cluster.node.kubeadm.patches.dns={target: corednsdeployment, merge: {spec: {revisionHistoryLimit: 7}}}`)
	c.awaitText("/apis/apps/v1/namespaces/kube-system/deployments/coredns", `"revisionHistoryLimit":7`)
	for _, node := range []string{firstPlane, theWorker} {
		c.wantIn(c.Exec(node, "cat", "/proc/net/tcp"), fmt.Sprintf("0100007F:%04X", 10349))
	}
	c.apply("cluster.dns.hosts={new.example: [192.0.2.77]}")
	c.create(pods, `{"metadata": {"name": "asker"}, "spec": {"containers": [{"name": "main", "image": "`+osimage.ProbeRef+`",
		"command": ["sh", "-c", "until nslookup -type=a new.example. | grep 192.0.2; do sleep 1; done; nslookup -type=a old.example. | grep 192.0.2 || echo forgotten"]}]}}`)
	c.awaitText(pods+"/asker/log", "192.0.2.77\nforgotten")
	harness.Must(c.t, c.API().Delete(c.t.Context(), pods+"/asker"))
}

func badProxyConfig(c edited) {
	// The first node is tried alone.
	untouched := c.restartsOnly(nil, theWorker)
	c.refuses(1, "kube-proxy does not start", c.command([]string{"cluster.kubeProxy.config.healthzBindAddress=nonsense"})...)
	untouched()
	c.wantIn(c.Status().Change.Stopped, "nonsense", "the change was undone")
	c.wantFlag(firstPlane, "kube-proxy", "--config")
	c.apply()
}

func featureGates(c edited) {
	c.apply("cluster.featureGates.ContextualLogging=false", "cluster.apiServer.args.max-requests-inflight=321")
	for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		c.wantFlag(firstPlane, program, "ContextualLogging=false")
	}
	c.awaitText(nodes+theWorker+"/proxy/configz", `"ContextualLogging":false`)
	c.awaitText(systemMaps+"kube-proxy", "ContextualLogging: false")
}

func growToThree(c edited) {
	c.apply("roles.control-plane.count=3")
	c.Run("lab", "add", "--role", "control-plane")
	c.Run("lab", "add", "--role", "control-plane")
	c.awaitReady(threePlanes...)
	c.wantMembers(firstPlane, firstPlane, threePlanes...)
	if slices.Contains(c.settings, "cluster.apiServer.args.max-requests-inflight=321") {
		c.wantFlag(threePlanes[2], "kube-apiserver", "--max-requests-inflight=321")
		c.wantIn(c.Exec(threePlanes[2], "cat", "/var/lib/kubelet/config.yaml"), "ContextualLogging: false")
	}
	c.says("already serves this manifest.", c.command(nil)...)
}

func apiServerSettings(c edited) {
	ca, err := pki.NewAuthority("site", time.Now(), time.Hour)
	harness.Must(c.t, err)
	signer, err := pki.ParseAuthority(ca)
	harness.Must(c.t, err)
	own, err := signer.Issue(pki.Leaf{Name: "own", Hosts: []string{"api.site.example"}, Server: true}, time.Now())
	harness.Must(c.t, err)
	harness.Must(c.t, os.WriteFile(c.Path("api.crt"), []byte(own.Certificate), 0o600))
	harness.Must(c.t, os.WriteFile(c.Path("api.key"), []byte(own.Key), 0o600))

	defer c.restartsOnly(nil, theWorker)()
	defer c.restartsOnly([]string{"kube-apiserver"}, threePlanes...)()
	stop := c.useAPI()
	c.apply("cluster.apiServer.audit.enabled=true", "cluster.apiServer.podSecurity.enforce=baseline", "cluster.apiServer.certSANs=[extra.example]",
		"cluster.apiServer.certificates=[{certificate: {file: api.crt}, key: {file: api.key}}]",
		"cluster.apiServer.oidc=[{issuerURL: 'https://127.0.0.1:1', clientID: kiln}]")
	stop()

	_, err = kube.Create(c.t.Context(), c.API(), pods, json.RawMessage(`{"metadata": {"name": "bold"}, "spec": {"hostPID": true, "containers": [{"name": "main", "image": "x"}]}}`))
	c.wantIn(fmt.Sprint(err), "violates PodSecurity")
	for _, plane := range threePlanes {
		c.wantIn(c.Exec(plane, "head", "-n", "1", "/var/log/kubernetes/audit/audit.log"), "audit.k8s.io")
		c.wantIn(c.Exec(plane, "sh", "-c", "cat /var/log/pods/kube-system_kube-apiserver*/*/*.log | grep -i oidc"), "https://127.0.0.1:1/.well-known/openid-configuration")
	}
	for _, name := range []string{"extra.example", "api.site.example", "kubernetes.default.svc.cluster.local"} {
		// The names are the point here; the client above has checked the signature.
		conn, err := tls.Dial("tcp", c.Lab().API.String(), &tls.Config{ServerName: name, InsecureSkipVerify: true})
		harness.Must(c.t, err)
		harness.Must(c.t, conn.ConnectionState().PeerCertificates[0].VerifyHostname(name))
		conn.Close()
	}
	c.awaitText(systemMaps+"kubeadm-config", "extra.example")
}

func badAPIServerFlag(c edited) {
	others, first := c.restartsOnly(nil, threePlanes[1], threePlanes[2], theWorker), c.restartsOnly([]string{"kube-apiserver"}, firstPlane)
	stop := c.useAPI()
	c.refuses(1, `invalid argument "soon"`, c.command([]string{"cluster.apiServer.args.event-ttl=soon"})...)
	stop()
	c.wantIn(c.Run("status"), "kiln apply stopped at control-plane-1: kube-apiserver does not start", "--event-ttl", "the change was undone")
	if !named(c.Status(), firstPlane).Serving {
		c.t.Error("the API server is not back")
	}
	others()
	first()

	// A role that grows is no consent to try the refused flag again.
	first = c.restartsOnly(nil, firstPlane)
	c.Run("lab", "add", "--role", "worker", "--set", "roles.worker.count=2")
	c.wantIn(c.Status().Change.Stopped, "--event-ttl")
	first()
	c.settings = c.with([]string{"roles.worker.count=2"})

	// The mended manifest also has something to do.
	c.apply("cluster.controllerManager.args.terminated-pod-gc-threshold=4321")
	c.wantFlag(threePlanes[2], "kube-controller-manager", "4321")
}

func etcdFlags(c edited) {
	defer c.restartsOnly([]string{"etcd"}, threePlanes...)()
	stop := c.useAPI()
	c.apply("cluster.etcd.args.quota-backend-bytes=3221225472")
	stop()
	for _, plane := range threePlanes {
		c.wantFlag(plane, "etcd", "--quota-backend-bytes=3221225472")
	}
	c.wantFlag(threePlanes[2], "etcd", "--initial-cluster-state=existing")
	c.wantMembers(firstPlane, firstPlane, threePlanes...)
}

func podPatch(c edited) {
	defer c.restartsOnly([]string{"kube-scheduler"}, firstPlane)()
	c.apply(`cluster.node.kubeadm.patches.more={target: kube-scheduler, json: [{op: add, path: /spec/containers/0/command/-, value: --kube-api-burst=123}]}`)
	c.wantFlag(firstPlane, "kube-scheduler", "--kube-api-burst=123")
	c.wantIn(c.Exec(firstPlane, "ls", "/etc/kubernetes/patches"), "kube-scheduler-user-more")
}
