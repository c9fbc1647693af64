//go:build cluster

package lifecycle

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

type configMap struct {
	kube.ObjectMeta `json:"metadata"`
	Data            map[string]string `json:"data"`
}

// startWriter makes an object and reads it back, five times a second, as a client
// that gives up on a request after two seconds. The function it returns stops and judges it.
func (c cluster) startWriter() func(cluster) {
	api, ended := c.API(), make(chan struct{})
	ctx, stop := context.WithCancel(c.t.Context())
	c.t.Cleanup(func() { stop(); <-ended })
	var acknowledged, wrong, failures []string
	var gap time.Duration
	var gapEnded time.Time
	go func() {
		defer close(ended)
		last := time.Now()
		for i := 0; ctx.Err() == nil; i++ {
			name := fmt.Sprint("write-", i)
			one, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
			_, err := kube.Create(one, api, configMaps, configMap{kube.ObjectMeta{Name: name}, map[string]string{"name": name}})
			if err == nil {
				acknowledged = append(acknowledged, name)
				var read configMap
				if read, err = kube.Get[configMap](one, api, configMaps+"/"+name); kube.IsNotFound(err) || err == nil && read.Data["name"] != name {
					wrong = append(wrong, name)
				}
			}
			cancel()
			now := time.Now()
			if now.Sub(last) > gap {
				gap, gapEnded = now.Sub(last), now
			}
			if err == nil {
				last = now
			} else {
				failures = append(failures, fmt.Sprint(now.Format("15:04:05.0"), " ", err))
			}
			time.Sleep(200 * time.Millisecond)
		}
	}()
	return func(c cluster) {
		stop()
		<-ended
		stored, err := kube.List[configMap](c.t.Context(), api, configMaps)
		harness.Must(c.t, err)
		kept := map[string]bool{}
		for _, m := range stored {
			kept[m.Data["name"]] = true
		}
		for _, name := range acknowledged {
			if !kept[name] {
				wrong = append(wrong, name)
			}
		}
		c.t.Logf("%d writes were acknowledged, and %d rounds failed; the longest gap was %s, until %s\n%s",
			len(acknowledged), len(failures), gap.Round(10*time.Millisecond), gapEnded.Format(time.TimeOnly), strings.Join(failures, "\n"))
		if len(wrong) > 0 || gap > gapLimit || len(acknowledged) < 100 {
			c.t.Errorf("lost or misread: %q; the longest gap may be %s", wrong, gapLimit)
		}
	}
}

const (
	// web is an application as it should be: two replicas, a budget, and a pause before it ends.
	web = `{"metadata": {"name": "web"}, "spec": {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}, "spec": {
		"containers": [{"name": "main", "image": "` + osimage.ProbeRef + `", "lifecycle": {"preStop": {"sleep": {"seconds": 3}}},
			"command": ["sh", "-c", "trap exit TERM; mkdir /www; echo served > /www/index.html; httpd -f -p 8080 -h /www & wait"],
			"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2}}]}}}}`
	// Each life of a caller writes a file. In a container the uptime is the host's, and so one clock for all.
	callScript = `trap exit TERM; while :; do wget -q -T 1 -O /dev/null http://web.default.svc.cluster.local/; r=$?; read up _ < /proc/uptime; echo $up $r; sleep 0.5; done > /calls/$(cat /proc/sys/kernel/random/uuid)`
	callers    = `{"metadata": {"name": "caller"}, "spec": {"selector": {"matchLabels": {"app": "caller"}}, "template": {"metadata": {"labels": {"app": "caller"}}, "spec": {
		"tolerations": [{"operator": "Exists"}], "dnsConfig": {"options": [{"name": "timeout", "value": "1"}, {"name": "ndots", "value": "1"}]},
		"volumes": [{"name": "calls", "hostPath": {"path": "/var/calls", "type": "DirectoryOrCreate"}}],
		"containers": [{"name": "main", "image": "` + osimage.ProbeRef + `", "command": ["sh", "-c", "` + callScript + `"], "volumeMounts": [{"name": "calls", "mountPath": "/calls"}]}]}}}}`
)

// calls is what a caller saw in one life, from its first answer on: before that its own node is still booting.
type calls struct {
	answered, failed int
	gap              time.Duration
	// gapEnded is an uptime, in seconds.
	gapEnded float64
}

func (c cluster) callsOf(node string) (lives []calls) {
	files, _ := filepath.Glob(c.disk(node, "var/calls/*"))
	for _, file := range files {
		text, err := os.ReadFile(file)
		harness.Must(c.t, err)
		var life calls
		var last float64
		for line := range strings.Lines(string(text)) {
			var at float64
			var code int
			if _, err := fmt.Sscan(line, &at, &code); err != nil || code != 0 && last == 0 {
				continue
			}
			if gap := time.Duration((at - last) * float64(time.Second)); last != 0 && gap > life.gap {
				life.gap, life.gapEnded = gap, at
			}
			if code == 0 {
				life.answered, last = life.answered+1, at
			} else {
				life.failed++
			}
		}
		lives = append(lives, life)
	}
	return lives
}

// startCallers has a pod on every node call a Service by its name. The function it
// returns judges each of them, before and after its node's reboot.
func (c cluster) startCallers() func(cluster) {
	c.create("/apis/apps/v1/namespaces/default/deployments", web)
	c.create("/api/v1/namespaces/default/services", `{"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}}`)
	c.create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", `{"metadata": {"name": "web"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}}`)
	c.create("/apis/apps/v1/namespaces/default/daemonsets", callers)
	c.awaitText("/apis/apps/v1/namespaces/default/deployments/web", `"readyReplicas":2`)
	awaitAnswers := func(c cluster, node string, lives int) {
		c.await(fmt.Sprintf("the caller on %s has had answers in %d lives", node, lives), func() error {
			n := 0
			for _, life := range c.callsOf(node) {
				n += min(life.answered, 1)
			}
			if n < lives {
				return fmt.Errorf("it has had them in %d", n)
			}
			return nil
		})
	}
	for _, node := range c.Lab().Nodes {
		awaitAnswers(c, node.Name, 1)
	}
	return func(c cluster) {
		for _, node := range c.Lab().Nodes {
			awaitAnswers(c, node.Name, 2)
			for _, life := range c.callsOf(node.Name) {
				c.t.Logf("%s: %d calls were answered and %d failed; the longest gap was %s, until an uptime of %.0f s", node.Name, life.answered, life.failed, life.gap.Round(10*time.Millisecond), life.gapEnded)
				if life.gap > gapLimit {
					c.t.Errorf("that is more than %s", gapLimit)
				}
			}
		}
	}
}
