package netpol

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/fakekube"
	"github.com/kiln/kiln/test/must"
)

// result is libcni's file for a pod whose UID is its name.
func result(namespace, name, veth string, addresses ...netip.Addr) []byte {
	var ips []string
	for _, a := range addresses {
		ips = append(ips, fmt.Sprintf(`{"address": "%s/24", "interface": 2}`, a))
	}
	return fmt.Appendf(nil, `{"kind": "cniCacheV1", "cniArgs": [["K8S_POD_NAMESPACE", %q], ["K8S_POD_NAME", %q], ["K8S_POD_UID", %[2]q]],
		"result": {"interfaces": [{"name": "cni0"}, {"name": %q}, {"name": "eth0", "sandbox": "/run/netns/x"}], "ips": [%s]}}`, namespace, name, veth, strings.Join(ips, ","))
}

// fakeMachine keeps the chains that scripts leave.
type fakeMachine struct {
	mu        sync.Mutex
	sandboxes []sandbox
	changed   func()
	kernel    map[chainID][]string
	scripts   []string
	looks     int
	broken    error
	// forgotten are the addresses whose connections were dropped, which fails while tracking is set.
	forgotten []netip.Addr
	tracking  error
}

func (m *fakeMachine) ports() (ports, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.looks++
	return ports{sandboxes: m.sandboxes}, nil
}

func (m *fakeMachine) follow(ctx context.Context, changed func()) error {
	m.changed = changed
	<-ctx.Done()
	return ctx.Err()
}

func (m *fakeMachine) chains(context.Context) (ruleset, error) {
	found := ruleset{}
	for id := range m.kernel {
		if !strings.HasPrefix(id.name, "by-") {
			found[id] = unread
		}
	}
	return found, nil
}

func (m *fakeMachine) nft(_ context.Context, script string) error {
	if m.broken != nil {
		return m.broken
	}
	m.scripts = append(m.scripts, script)
	for line := range strings.Lines(script) {
		words := append(strings.Fields(line), "")
		switch id := (chainID{words[2], words[4]}); words[0] + " " + words[1] {
		case "delete table":
			clear(m.kernel)
		case "delete chain":
			delete(m.kernel, id)
		case "add chain":
			m.kernel[id] = append(m.kernel[id], "")
		case "flush chain", "flush map":
			m.kernel[id] = nil
		case "add rule", "add element":
			m.kernel[id] = append(m.kernel[id], line)
		}
	}
	return nil
}

func (m *fakeMachine) forget(addresses []netip.Addr) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tracking == nil {
		m.forgotten = append(m.forgotten, addresses...)
	}
	return m.tracking
}

func (m *fakeMachine) filtersBridges(bool) error { return nil }

type fixture struct {
	*testing.T
	*fakekube.Server
	machine   *fakeMachine
	enforcer  *Enforcer
	stop      func()
	forbidden bool
}

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	if f.forbidden {
		return &http.Response{StatusCode: http.StatusForbidden, Body: io.NopCloser(strings.NewReader(""))}, nil
	}
	return f.Server.RoundTrip(r)
}

func scenario(t *testing.T, run func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, machine: &fakeMachine{kernel: map[chainID][]string{}}, enforcer: &Enforcer{Marker: filepath.Join(t.TempDir(), "marker")}, stop: func() {}}
		f.Server, _ = fakekube.New(t)
		f.Put(namespacesPath+"/x", `{}`)
		run(f)
	})
}

// start is also a restart.
func (f *fixture) start() {
	f.stop()
	synctest.Wait()
	ctx, stop := context.WithCancel(f.Context())
	f.stop, f.enforcer = stop, &Enforcer{
		Status: &control.Status{}, Node: "w1", Ranges: []netip.Prefix{netip.MustParsePrefix("10.9.0.0/16")}, Marker: f.enforcer.Marker, Machine: f.machine, Listed: &control.Value[bool]{},
	}
	go control.List{control.Step(f.enforcer.Hold), f.enforcer}.Run(ctx)
	synctest.Wait()
	go f.enforcer.Watch(ctx, kube.Over("https://fake.invalid", f))
	synctest.Wait()
}

const fromClients = `"ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "client"}}}]}]`

func (f *fixture) policy(selected, rest string) {
	f.Put(policiesPath+"/"+selected, `{"metadata": {"namespace": "x"}, "spec": {"podSelector": {"matchLabels": {"app": %q}}, "policyTypes": ["Ingress"], %s}}`, selected, rest)
	synctest.Wait()
}

func (f *fixture) pod(name, app, node, address string) {
	f.Put(namespacesPath+"/x/pods/"+name, `{"metadata": {"namespace": "x", "labels": {"app": %q}}, "spec": {"nodeName": %q}, "status": {"podIPs": [{"ip": %q}]}}`, app, node, address)
	synctest.Wait()
}

// local starts a pod on this node, whose address the API has yet to hear of.
func (f *fixture) local(name, address string) {
	f.pod(name, name, "w1", "")
	var stored apiPod
	must.Do(json.Unmarshal([]byte(f.JSON(namespacesPath+"/x/pods/"+name)), &stored))
	f.sandbox(name, stored.UID, address)
}

func (f *fixture) sandbox(name, uid, address string) {
	f.machine.sandboxes = append(f.machine.sandboxes, sandbox{"x", name, uid, "veth" + name, []netip.Addr{netip.MustParseAddr(address)}})
	if f.machine.changed != nil {
		f.machine.changed()
	}
	synctest.Wait()
}

func (f *fixture) wantRule(text string, want bool) {
	f.Helper()
	synctest.Wait()
	if all := fmt.Sprint(f.machine.kernel); strings.Contains(all, text) != want {
		f.Errorf("having %q should be %t in %s", text, want, all)
	}
}

// wantListed takes the collections that have been listed so far.
func (f *fixture) wantListed(want ...string) {
	f.Helper()
	var got []string
	for _, request := range f.Requests() {
		if path, listed := strings.CutSuffix(request, "limit=250"); listed {
			got = append(got, strings.Trim(filepath.Base(path), "?&"))
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		f.Errorf("it has listed %q, want %q", got, want)
	}
}

func (f *fixture) wantFailure(text string) {
	f.Helper()
	if got := f.enforcer.Status.Report.Get().Error; !strings.Contains(got, text) || text == "" && got != "" {
		f.Errorf("the failure is %q, want %q", got, text)
	}
}

const ownPods = "pods?fieldSelector=spec.nodeName%3Dw1"

func TestANodeReadsNoMoreThanItsRulesNeed(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start()
		f.local("web", "10.9.1.2")
		time.Sleep(3 * control.Resync)
		f.wantListed("networkpolicies")
		f.wantRule("add rule", false)

		f.policy("elsewhere", fromClients)
		f.policy("web", `"ingress": [{"from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}]`)
		f.wantListed("networkpolicies", ownPods)
		f.wantRule("ip saddr 192.0.2.0/24 accept", true)

		// A need that comes and goes lists once.
		for range 2 {
			f.policy("web", fromClients)
			f.policy("web", `"ingress": []`)
			time.Sleep(linger / 2)
		}
		f.wantListed("namespaces", "networkpolicies", "pods", ownPods)
		if time.Sleep(linger); f.enforcer.view.peers.pods != nil {
			t.Error("it still follows all pods")
		}

		f.Delete(policiesPath + "/web")
		f.Delete(policiesPath + "/elsewhere")
		if f.wantRule("add rule", false); f.enforcer.view.own != nil || f.enforcer.marked() {
			t.Error("it has not noticed that the last policy is gone")
		}
		f.wantFailure("")
	})
}

func TestAPodsChangeCostsOnlyWhatItTouches(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start()
		f.local("web", "10.9.1.2")
		f.local("db", "10.9.1.3")
		f.policy("web", fromClients)
		f.policy("db", `"ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "web"}}}]}]`)
		f.pod("client", "client", "w2", "10.9.2.2")
		f.machine.scripts, f.machine.looks = nil, 0

		f.pod("bystander", "other", "w2", "10.9.2.3")
		f.pod("web", "web", "w1", "10.9.1.2")
		f.Put(namespacesPath+"/x/pods/client", `{"status": {"phase": "Running"}}`)
		f.Put(namespacesPath+"/x", `{"metadata": {"labels": {"team": "a"}}}`)
		if synctest.Wait(); f.machine.looks != 0 {
			t.Errorf("changes that alter no rule took %d passes", f.machine.looks)
		}
		f.pod("second", "client", "w2", "10.9.2.4")
		if s := f.machine.scripts; len(s) != 1 || strings.Count(s[0], "add rule") != 1 || !strings.Contains(s[0], "ip saddr { 10.9.2.2, 10.9.2.4 } accept") {
			t.Errorf("a new peer took %q", s)
		}
	})
}

func TestOnlyAnAddressThatIsSurelyAPeersIsAllowed(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start()
		f.local("web", "10.9.1.2")
		f.policy("web", fromClients)
		for change, undo := range map[string]string{
			`{"status": {"phase": "Succeeded"}}`: `{"status": {"phase": "Running"}}`, `{"status": {"phase": "Failed"}}`: `{"status": {"phase": "Running"}}`,
			`{"spec": {"hostNetwork": true}}`: `{"spec": {"hostNetwork": false}}`,
		} {
			f.pod("client", "client", "w2", "10.9.2.2")
			f.wantRule("10.9.2.2", true)
			f.Put(namespacesPath+"/x/pods/client", "%s", change)
			f.wantRule("10.9.2.2", false)
			f.Put(namespacesPath+"/x/pods/client", "%s", undo)
		}
		f.pod("other", "other", "w2", "10.9.2.2")
		f.wantRule("10.9.2.2", false)
		f.pod("other", "other", "w2", "10.9.2.3")
		f.wantRule("10.9.2.2", true)
	})
}

func TestASandboxIsOpenedOnlyAsItsOwnPod(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start()
		f.policy("web", `"ingress": []`)
		f.pod("web", "web", "w1", "")
		f.sandbox("web", "of an earlier pod", "10.9.1.2")
		f.wantRule("vethweb", false)

		f.sandbox("static", "hash", "10.9.1.3")
		f.pod("static", "web", "w1", "")
		f.Put(namespacesPath+"/x/pods/static", `{"metadata": {"annotations": {"kubernetes.io/config.mirror": "hash"}}}`)
		f.wantRule("10.9.1.3 : goto ingress-vethstatic", true)
	})
}

func TestARestartChangesNoRuleUntilAllIsRead(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start()
		f.local("web", "10.9.1.2")
		f.policy("web", fromClients)
		f.pod("client", "client", "w2", "10.9.2.2")
		f.SetDown(true)
		f.machine.scripts = nil
		f.start()
		if time.Sleep(time.Hour); len(f.machine.scripts) > 0 {
			t.Errorf("without the API, it ran %q", f.machine.scripts)
		}
		f.SetDown(false)
		time.Sleep(10 * time.Second)
		if s := f.machine.scripts; len(s) != 1 || !strings.Contains(s[0], "10.9.2.2") {
			t.Errorf("with the API, it ran %q", s)
		}

		clear(f.machine.kernel)
		time.Sleep(2 * control.Resync)
		f.wantRule("10.9.2.2", true)
	})
}

func TestANodeThatMayNotReadPoliciesOpensOnlyIfItNeverHadAny(t *testing.T) {
	for _, had := range []bool{false, true} {
		scenario(t, func(f *fixture) {
			if f.forbidden = true; had {
				must.Do(os.WriteFile(f.enforcer.Marker, nil, 0o644))
			}
			f.start()
			f.wantRule("ingress drop", had)
			f.wantFailure("it may not read them")
		})
	}
}

func TestWithoutNftTheKubeletWaitsOnlyIfThereWerePolicies(t *testing.T) {
	for _, had := range []bool{false, true} {
		scenario(t, func(f *fixture) {
			if f.machine.broken = errors.New("no such family"); had {
				must.Do(os.WriteFile(f.enforcer.Marker, nil, 0o644))
			}
			if f.start(); (f.machine.changed == nil) != had {
				t.Errorf("waiting should be %t", had)
			}
			f.wantFailure(map[bool]string{true: "no such family"}[had])
		})
	}
}

func TestWhatCannotBeReadAllowsNothing(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start()
		f.local("web", "10.9.1.2")
		f.pod("client", "client", "w2", "10.9.2.2")
		f.policy("web", `"ingress": [{"from": [{"ipBlock": {"cidr": "192.0.2.0/24", "except": ["192.0.2.01/32"]}}, {"later": {}}]},
			{"ports": [{"protocol": "QUIC"}]}, {"ports": [{"protocol": "TCP", "port": 80}]}]`)
		f.wantRule("192.0.2.0", false)
		f.wantRule("10.9.2.2", false)
		f.wantRule("tcp th dport 80 accept", true)
		f.wantFailure(`x/web: the ipBlock with "192.0.2.01/32" allows nothing`)
		f.wantFailure(`x/web: the protocol "QUIC" is unknown`)
	})
}

func TestASidecarsPortsHaveNamesToo(t *testing.T) {
	var a apiPod
	must.Do(json.Unmarshal([]byte(`{"spec": {"containers": [{"ports": [{"name": "a", "containerPort": 1}, {"containerPort": 2}]}], "initContainers": [
		{"ports": [{"name": "b", "containerPort": 3}]}, {"restartPolicy": "Always", "ports": [{"name": "c", "containerPort": 4}]}]}}`), &a))
	if got := a.pod().ports; !slices.Equal(got, []namedPort{{"a", "", 1}, {"c", "", 4}}) {
		t.Error(got)
	}
}

func TestTheNodeIsAnnotatedOnceForEachBoot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := fakekube.New(t)
		var listed control.Value[bool]
		a := &Announcer{Status: &control.Status{}, Node: "w1", Listed: &listed, Connect: func() (*kube.Client, error) { return client, nil }}
		a.Status.Report.Set(protocol.Report{BootID: "this"})
		server.Put(nodesPath+"/w1", `{"metadata": {"annotations": {%q: "earlier"}}, "status": {"nodeInfo": {"bootID": "this"}}}`, kube.PolicyAnnotation)
		go a.Run(t.Context())
		go a.Watch(t.Context(), client)
		for _, is := range []bool{false, true} {
			listed.Set(is)
			time.Sleep(control.Resync * 5 / 2)
			if n := must.Get(kube.Get[kube.Node](t.Context(), client, nodesPath+"/w1")); n.EnforcesPolicy() != is {
				t.Errorf("listed is %t, and the Node says %v", is, n.Annotations)
			}
		}
		if requests := strings.Join(server.Requests(), "\n"); strings.Count(requests, "PATCH") != 1 {
			t.Error(requests)
		}
	})
}

// plain is all that a script may hold. It has no room for text from outside that ends a statement, or for the sets and maps that crash an older nft.
var plain = regexp.MustCompile(`^((add (table|chain|rule|element)|flush map) [\w .,:/{}"*!=@-]+(; policy accept; })?\n|add map [\w -]+ { typeof [\w ]+ : verdict; }\n)+$`)

func FuzzNoInputLeavesItsPlaceInTheScript(f *testing.F) {
	f.Add(result("x", "web", "veth1", netip.MustParseAddr("10.9.1.2")), []byte(`{"spec": {"policyTypes": ["Ingress", "Egress"],
		"ingress": [{"from": [{"ipBlock": {"cidr": "::/0", "except": ["1::/16"]}}, {"podSelector": {}}], "ports": [{"protocol": "UDP", "port": 1, "endPort": 2}]}],
		"egress": [{"ports": [{"protocol": "TCP", "port": "web"}]}]}}`),
		[]byte(`{"spec": {"containers": [{"ports": [{"name": "web", "protocol": "TCP", "containerPort": 1}]}]}, "status": {"podIPs": [{"ip": "1::1"}, {"ip": "fe80::1%;"}]}}`), "veth;")
	f.Fuzz(func(t *testing.T, cached, policyText, podText []byte, foreign string) {
		var p policy
		var remote apiPod
		if json.Unmarshal(policyText, &p) != nil || json.Unmarshal(podText, &remote) != nil {
			return
		}
		found := portsOf([][]byte{cached, cached}, map[string]bool{"veth1": true, foreign: false})
		n := node{foreign: found.foreign, policies: map[string]map[string]policy{"x": {"p": p}}}
		for _, s := range found.sandboxes {
			n.pods = append(n.pods, s.unknown())
		}
		s := peers{pods: map[string]map[string]*pod{}, namespaces: map[string]labels{"x": nil}, claims: map[netip.Addr]int{}}
		s.setPod("x", "remote", remote.pod())
		c := compile(n)
		s.fill(c, n.pods)
		if script := (ruleset{}).script(c.chains); len(n.pods) > 1 || !plain.MatchString(script) || strings.Contains(script, "vmap {") {
			t.Errorf("%d pods, and\n%s", len(n.pods), script)
		}
	})
}

func TestAnEarlierPodsConnectionsAreDroppedOnceThatWorks(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start()
		f.policy("web", `"ingress": []`)
		f.machine.tracking = errors.New("no buffer space")
		f.local("web", "10.9.1.2")
		f.wantFailure("no buffer space")
		f.machine.tracking = nil
		time.Sleep(3 * control.Resync)
		if f.wantFailure(""); fmt.Sprint(f.machine.forgotten) != "[10.9.1.2]" {
			t.Errorf("it has dropped the connections of %v", f.machine.forgotten)
		}
	})
}

func TestAPodThatStaysClosedIsNamed(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start()
		f.policy("web", `"ingress": []`)
		f.sandbox("static", "hash", "10.9.1.2")
		f.wantFailure("")
		time.Sleep(3 * control.Resync)
		f.wantFailure("the pod x/static has no network")
		f.machine.sandboxes = nil
		time.Sleep(3 * control.Resync)
		f.wantFailure("")
	})
}
