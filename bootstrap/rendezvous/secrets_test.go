package rendezvous

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

const withSecrets = `image: {layers: [lb]}
roles: {control-plane: {count: 3}, lb: {count: 1}}
cluster:
  registries: {r.example: {username: u, password: {env: LOGIN}}}
  apiServer: {files: {a: {env: PRIVATE}}}
`

func TestSecretsReachOnlyThoseWhoNeedThem(t *testing.T) {
	t.Parallel()
	s := planSite(t, withSecrets, 1)
	s.manifest.Secrets = manifests.SecretValues{"env:LOGIN": []byte("hunter2"), "env:PRIVATE": []byte("hunter4")}
	s.start()
	founder := s.enrolled("control-plane", "cp1")
	founder.awaitStep(protocol.StepInit)
	waiting, worker := s.enrolled("control-plane", "cp2"), s.enrolled("worker", "w1")
	for m, want := range map[*machine][]string{
		founder: {"env:LOGIN", "env:PRIVATE"},
		waiting: {"env:LOGIN"},
		worker:  {"env:LOGIN"},

		s.enrolled("lb", "lb1"): nil,
	} {
		o := must.Get(m.Poll(t.Context(), ""))
		if got := slices.Sorted(maps.Keys(o.Secrets)); !slices.Equal(got, want) {
			t.Errorf("%s, told to %s, has %v", o.Machine.Name, o.Step, got)
		}
		if key := must.Get(m.Secrets(t.Context(), protocol.SecretsRequest{})).Files[protocol.EncryptionKeyFile]; (len(key) == 44) != (m == founder) {
			t.Errorf("%s has an encryption key of %d characters", o.Machine.Name, len(key))
		}
	}

	// An operator who lacks the values can still apply, and one who has new ones changes them.
	m := s.manifest
	m.Secrets = nil
	if applied := must.Get(s.operator().Apply(t.Context(), m)); len(applied.Changed) > 0 {
		t.Errorf("applying no values changed %v", applied.Changed)
	}
	m.Secrets = manifests.SecretValues{"env:LOGIN": []byte("hunter3")}
	must.Get(s.operator().Apply(t.Context(), m))
	worker.await(func(o protocol.DesiredState) bool { return string(o.Secrets["env:LOGIN"]) == "hunter3" })
	_, err := s.operator().Apply(t.Context(), parse(strings.Replace(withSecrets, "LOGIN", "OTHER", 1)))
	wantError(t, err, protocol.CodeInvalid, "env:OTHER")

	if shown := s.log.String() + string(must.Get(json.Marshal(s.status()))); strings.Contains(shown, "hunter") || strings.Contains(shown, "aHVudGVy") {
		t.Errorf("a secret shows in\n%s", shown)
	}
}

func TestAControlPlaneIsReachedByItsOtherNames(t *testing.T) {
	t.Parallel()
	for node, want := range map[string]string{
		"accessIP: 203.0.113.1":                          "https://203.0.113.1:6443",
		"accessIP: 203.0.113.1, publicName: cp1.example": "https://cp1.example:6443",
	} {
		s := startSite(t, "nodes: {cp1: {role: control-plane, "+node+"}}", 1)
		s.found()
		if peers := s.enrolled("worker", "w1").awaitStep(protocol.StepJoin).ControlPlanes; peers[0].API().String() != "203.0.113.1:6443" {
			t.Errorf("workers are sent to %v", peers)
		}
		access := must.Get(s.operator().Access(t.Context(), protocol.AccessRequest{CSR: must.Get(pki.NewCSR(must.Get(pki.NewKey()))), Seconds: 60}))
		if access.Server != want || (access.ServerName == "") != strings.Contains(want, "example") {
			t.Errorf("a kubeconfig names %s as %q", access.Server, access.ServerName)
		}
	}
}
