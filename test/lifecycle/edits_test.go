//go:build e2e || cluster

package lifecycle

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/test/harness"
)

// edits are the settings that have been applied, so that a stage that fails leaves nothing to the next.
type edits struct{ settings []string }

type edited struct {
	cluster
	*edits
}

// command is kiln apply with these settings beside the applied ones, which they replace.
func (c edited) command(settings []string, flags ...string) []string {
	args := append([]string{"apply", "--timeout", "5m"}, flags...)
	for _, s := range c.with(settings) {
		args = append(args, "--set", s)
	}
	return args
}

func (c edited) with(settings []string) []string {
	key := func(s string) string { return strings.SplitN(s, "=", 2)[0] }
	return append(slices.DeleteFunc(slices.Clone(c.settings), func(old string) bool {
		return slices.ContainsFunc(settings, func(s string) bool { return key(s) == key(old) })
	}), settings...)
}

func (c edited) apply(settings ...string) string {
	c.t.Helper()
	start := time.Now()
	r := c.Try(c.command(settings)...)
	harness.Must(c.t, r.Err)
	c.t.Logf("kiln apply took %.0f s\n%s%s", time.Since(start).Seconds(), r.Stderr, r.Stdout)
	c.settings = c.with(settings)
	return r.Stdout
}

func (c edited) wantIn(text string, wanted ...string) {
	c.t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			c.t.Errorf("%q is not in %.2000s", want, text)
		}
	}
}

// processes returns the process id and the command line of a node's programs, its test pods' sleep among them.
func (c edited) processes(node string) map[string]string {
	const script = `for p in /proc/[0-9]*; do read -r name < $p/comm && case $name in
		kube*|etcd|containerd|coredns|sleep|kiln-boot) echo "$p $(tr '\0' ' ' < $p/cmdline)";; esac; done 2>/dev/null; true`
	all := map[string]string{}
	for line := range strings.Lines(c.Exec(node, "sh", "-c", script)) {
		if words := strings.Fields(line); len(words) > 1 {
			all[words[1][strings.LastIndex(words[1], "/")+1:]] = line
		}
	}
	if all["kubelet"] == "" {
		c.t.Fatalf("%s runs only %q", node, all)
	}
	return all
}

func (c edited) wantFlag(node, program, flag string) {
	c.t.Helper()
	c.wantIn(node+" "+program+": "+c.processes(node)[program], flag)
}

// restartsOnly returns a check that those programs have new processes on the nodes, and no others.
func (c edited) restartsOnly(programs []string, nodes ...string) func() {
	before := map[string]map[string]string{}
	for _, node := range nodes {
		before[node] = c.processes(node)
	}
	// These end themselves when they lead, and their own API server is away for longer than their lease.
	var leaders []string
	if slices.Contains(programs, "kube-apiserver") || slices.Contains(programs, "etcd") {
		leaders = []string{"kube-controller-manager", "kube-scheduler"}
	}
	return func() {
		c.t.Helper()
		for _, node := range nodes {
			after := c.processes(node)
			for name, was := range before[node] {
				switch restarted, want := after[name] != was, slices.Contains(programs, name); {
				case restarted == want:
				case restarted && slices.Contains(leaders, name):
					c.t.Logf("%s on %s has lost its lease", name, node)
				default:
					c.t.Errorf("on %s, %s restarted: %t\n%.200s\n%.200s", node, name, restarted, was, after[name])
				}
			}
		}
	}
}

// longestGap allows for an etcd election on a busy machine.
const longestGap = 15 * time.Second

// useAPI writes through the lab's balancer until stop is called, which checks that no write was lost and no gap long.
func (c edited) useAPI() (stop func()) {
	const path = "/api/v1/namespaces/default/configmaps"
	api, prefix := c.API(), fmt.Sprint("w", time.Now().UnixNano())
	ctx, cancel := context.WithCancel(c.t.Context())
	var acknowledged []string
	var gap time.Duration
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i, last := 0, time.Now(); ctx.Err() == nil; i++ {
			one, end := context.WithTimeout(ctx, 2*time.Second)
			name := fmt.Sprint(prefix, "-", i)
			_, err := kube.Create(one, api, path, json.RawMessage(`{"metadata": {"name": "`+name+`"}}`))
			end()
			if gap = max(gap, time.Since(last)); err == nil {
				acknowledged, last = append(acknowledged, name), time.Now()
			} else {
				// As a client does that dials again, and so may reach another server.
				api.Close()
			}
			time.Sleep(250 * time.Millisecond)
		}
	}()
	return func() {
		c.t.Helper()
		cancel()
		<-done
		stored, err := api.Raw(c.t.Context(), path)
		harness.Must(c.t, err)
		for _, name := range acknowledged {
			c.wantIn(string(stored), `"`+name+`"`)
		}
		if c.t.Logf("%d writes, and the longest gap was %.1f s", len(acknowledged), gap.Seconds()); gap > longestGap {
			c.t.Errorf("that is over %s", longestGap)
		}
	}
}

// changeMaxPods changes a setting of every kubelet, and asks the running ones for it.
func changeMaxPods(c cluster) {
	edited{c, &edits{}}.apply("cluster.node.kubelet.config.maxPods=77")
	for _, node := range c.Lab().Nodes {
		c.awaitText(nodes+node.Name+"/proxy/configz", `"maxPods":77`)
	}
}
