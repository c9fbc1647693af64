//go:build cluster

package software

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/kiln/kiln/test/need"
)

func servicesWorkBesideAnOlderNft(n node) {
	for i, name := range []string{plane, worker, worker} {
		n.on(name).pod(fmt.Sprint("web-", i), "httpd -p 8080 -h /etc")
	}
	n.sh(`kubectl create service clusterip web --tcp 80:8080; kubectl expose service web --name sticky --port 80 --target-port 8080 --session-affinity ClientIP`)
	const ask = `ip=$(kubectl get service %s -o 'jsonpath={.spec.clusterIP}')
		kubectl exec web-0 -- sh -c "for i in \$(seq 150); do timeout 2 wget -qO- $ip/hostname || exit; done" | sort | uniq -c | awk '$1 >= 20 {print %s}' | xargs`
	n.expect(fmt.Sprintf(ask, "web", "$2"), "web-0 web-1 web-2")
	n.expect(fmt.Sprintf(ask, "sticky", "$1"), "150")
	// What crashes an older one: a set declared by its type, and a map without a name.
	n.expect(`nft list ruleset 2>/dev/null | grep -E '^\s+type [^ ]+( [.:] .*)?$|map \{'`, "")
	n.expect("kubectl -n kube-system logs -l k8s-app=kube-proxy --tail -1 | grep -i 'nftables.*fail\\|fail.*nftables'", "")

	// Debian 12 has such a one.
	namespace := n.sh("readlink /proc/1/ns/net")
	links, _ := filepath.Glob("/proc/[0-9]*/ns/net")
	for _, link := range links {
		if target, _ := os.Readlink(link); target == namespace {
			out, err := exec.CommandContext(n.t.Context(), "nsenter", "--net="+link, "sh", "-c", `$0 --version && $0 add table ip other && $0 list ruleset`, need.Tool(n.t, "nft")).CombinedOutput()
			if version, _, _ := strings.Cut(string(out), "\n"); err != nil || !strings.Contains(string(out), "table ip kube-proxy") {
				n.t.Errorf("%s: %v", version, err)
			} else {
				n.t.Log(version, "writes and lists beside kube-proxy")
			}
			return
		}
	}
	n.t.Error("no process has the node's network")
}

func metricsAreForAuthorisedScrapers(n node) {
	n.sh(`kubectl create serviceaccount prometheus; kubectl create clusterrole scrape --verb get --non-resource-url /metrics
		kubectl create clusterrolebinding scrape --clusterrole scrape --serviceaccount default:prometheus`)
	address := n.sh("kubectl get node " + plane + " -o 'jsonpath={.status.addresses[0].address}'")
	scrape := func(token, filter string) string {
		return fmt.Sprintf(`for port in 2381 10249 10257 10259; do
			curl -s --connect-timeout 1 -w '\n%%{http_code}\n' --cacert /etc/kubernetes/pki/ca.crt -H 'Authorization: Bearer %s' https://%s:$port/metrics | %s
		done | xargs`, token, address, filter)
	}
	allowed, other := n.sh("kubectl create token prometheus"), n.sh("kubectl create token default")
	const code, closed = "tail -1", "000 000 000 000"
	from := n.on(worker)
	from.expect(scrape(allowed, code), closed)
	n.Run("apply", "--yes", "--timeout", "1m", "--set", "cluster.metrics.expose=true")
	from.expect(scrape(allowed, `grep -om1 -E '^(etcd_server_has_leader|kubeproxy_sync_proxy_rules_duration|workqueue_adds_total.name="deployment|scheduler_pending_pods)' | tr -d '"'`),
		"etcd_server_has_leader kubeproxy_sync_proxy_rules_duration workqueue_adds_total{name=deployment scheduler_pending_pods")
	from.expect(scrape(other, code), "403 403 403 403")
	from.expect(scrape("made-up", code), "401 401 401 401")
	from.expect(scrape("", code), "401 401 401 401")
	// A pod reaches them through the firewall, on its own node and on another.
	for _, pod := range []string{"web-0", "web-1"} {
		n.expect("kubectl exec "+pod+" -- timeout 3 wget -qO- http://"+address+":2381/metrics 2>&1 | grep -o '400 Bad Request'", "400 Bad Request")
	}
	n.Run("apply", "--yes", "--timeout", "1m")
	from.expect(scrape(allowed, code), closed)
}
