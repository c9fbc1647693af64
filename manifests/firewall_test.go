package manifests

import (
	"slices"
	"testing"
)

const firewalled = `apiVersion: kiln/v1
name: demo
cluster: {node: {firewall: {default: deny, allow: [{port: 22, from: [192.0.2.0/24]}]}}}
roles:
  worker: {firewall: {allow: [{port: 30000-32767, protocol: udp}, {port: 22, protocol: tcp, from: [192.0.2.0/24]}]}}
nodes:
  cp1: {role: control-plane}
  w1: {firewall: {default: allow}}
`

func TestFirewallRulesAddUp(t *testing.T) {
	doc, err := reading{}.parse("c.yaml", []byte(firewalled))
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range []Manifest{doc.Manifest, mustParse(t, string(mustJSON(doc.Manifest.Effective())))} {
		wantJSON(t, m.nodeMachine("w1").Firewall, `{"default":"allow","allow":[{"port":"22","from":["192.0.2.0/24"]},{"port":"30000-32767","protocol":"udp"}]}`)
	}
	settings := doc.ExplainMachine(doc.Manifest.nodeMachine("w1"))
	if !slices.ContainsFunc(settings, func(s Setting) bool { return s.Path == "firewall.allow[1].port" && s.From == "c.yaml:5:38" }) {
		t.Errorf("the role's rule is not traced to its line: %s", mustJSON(settings))
	}
}

func FuzzPorts(f *testing.F) {
	f.Add("30000-32767")
	f.Add("022")
	f.Fuzz(func(t *testing.T, text string) {
		var p Ports
		if p.UnmarshalText([]byte(text)) == nil && text != p.String() && text != p.String()+"-"+p.String() {
			t.Errorf("%q reads as %s", text, p)
		}
	})
}

func TestLoginsHaveTheKeysOfBothKindsOfFragment(t *testing.T) {
	m := mustParse(t, `apiVersion: kiln/v1
name: demo
cluster:
  node:
    sshKeys: [`+testKey+`]
    userData:
      cloudInit: {ssh_authorized_keys: [a], users: [default, {name: ops, ssh_authorized_keys: b}, {name: mute}]}
      ignition: {passwd: {users: [{name: kiln, sshAuthorizedKeys: [a, c]}]}}
`)
	wantJSON(t, m.roleMachine("worker").Logins(), `{"kiln":["`+testKey+`","a","c"],"ops":["b"]}`)
}
