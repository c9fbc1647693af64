package check

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/fakekube"
	"github.com/kiln/kiln/test/must"
)

func TestThePolicyCheckSaysWhatItFound(t *testing.T) {
	for _, c := range []struct {
		plugin      manifests.Plugin
		state, want string
	}{
		{manifests.PluginBuiltin, `"terminated": {"exitCode": 0}`, "a NetworkPolicy blocked one port and let another pass, on 1 of the nodes <nil>"},
		{manifests.PluginBuiltin, `"terminated": {"exitCode": 3}`, "NOT enforced on w1; kiln upgrade to an image of this release brings that <nil>"},
		{manifests.PluginNone, `"terminated": {"exitCode": 3}`, "NOT enforced on w1; that is up to your own pod network <nil>"},
		{manifests.PluginBuiltin, `"running": {}`, "a NetworkPolicy does not hold for a pod on w1 (" + fakekube.Log + ")"},
		{manifests.PluginBuiltin, `"terminated": {"exitCode": 1, "reason": "Error"}`, "the probe on w1 exited with 1 (Error)"},
	} {
		server, api := fakekube.New(t)
		p := &probes{Cluster: Cluster{API: api}, ring: []kube.Node{{ObjectMeta: kube.ObjectMeta{Name: "w1"}}}, hasPolicy: true}
		p.namespace.Name, p.Manifest.Cluster.Network.Plugin = "own", c.plugin
		server.Put(p.path("pods/server-0"), `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
		server.Put(p.path("pods/client-0"), `{"status": {"containerStatuses": [{"name": "policy", "state": {%s}}]}}`, c.state)
		seen, err := p.policy(t.Context())
		if got := fmt.Sprint(seen, " ", err); !strings.HasSuffix(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestThePolicyProbeTakesNoSilenceForABlock(t *testing.T) {
	enforcing := kube.Node{ObjectMeta: kube.ObjectMeta{Annotations: map[string]string{kube.PolicyAnnotation: "this"}}}
	enforcing.Status.NodeInfo.BootID = "this"
	for _, c := range []struct {
		on kube.Node
		// answers has, for each fetch in turn, whether it succeeds.
		answers, ports string
		code           int
	}{
		{enforcing, "yny", "121", 0},
		{enforcing, "nynnyny", "1121121", 0},
		{enforcing, "yyyyyyyny", "121212121", 0},
		{kube.Node{}, "yyyy", "1212", stillOpen},
	} {
		dir := t.TempDir()
		for name, script := range map[string]string{"sleep": "", "wget": `echo "$4" | tr -d '\n' | sed 's/.*808//;s,/.*,,' >>ports; test "$(echo $ANSWERS | cut -c $(wc -c <ports))" = y`} {
			must.Do(os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o755))
		}
		command := policyProbe(pod{}, c.on).Command
		cmd := exec.CommandContext(t.Context(), "timeout", append([]string{"60"}, command...)...)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "ANSWERS=" + c.answers}
		out, _ := cmd.CombinedOutput()
		if ports := string(must.Get(os.ReadFile(filepath.Join(dir, "ports")))); ports != c.ports || cmd.ProcessState.ExitCode() != c.code {
			t.Errorf("for %s, it fetched %s and exited with %d: %s", c.answers, ports, cmd.ProcessState.ExitCode(), out)
		}
	}
}
