package preloaded

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/test/must"
)

func TestOnlyTheGivenNamesAreOpened(t *testing.T) {
	const secret = `{"kubernetesSecrets":[{"name":"login"}]}`
	r := Records(t.TempDir())
	pathOf := func(id string) string { return r.path(fmt.Sprintf("%x", sha256.Sum256([]byte(id)))) }
	must.Get(host.WriteFile(pathOf("pulled"), []byte(`{"imageRef":"pulled","credentialMapping":{"private.example/app":`+secret+`}}`), 0o600))
	for _, c := range []struct {
		id, name string
		stale    bool
		want     map[string]string
	}{
		{"new", "docker.io/library/app:v1", false, map[string]string{"app": open, "library/app": open, "docker.io/app": open, "docker.io/library/app": open}},
		{"new", "docker.io/library/app:v2", false, nil},
		{"new", "host:5000/app@sha256:00", true, map[string]string{"host:5000/app": open, "app": open, "host": ""}},
		{"pulled", "kiln.invalid/probe:v1", true, map[string]string{"kiln.invalid/probe": open, "private.example/app": secret}},
	} {
		if stale := must.Get(r.open(c.id, []string{c.name}, "v1")); stale != c.stale {
			t.Errorf("%s: stale is %t", c.name, stale)
		}
		var record pulledRecord
		must.Do(json.Unmarshal(must.Get(os.ReadFile(pathOf(c.id))), &record))
		for name, want := range c.want {
			if got := string(record.Credentials[name]); got != want {
				t.Errorf("%s: %s has %q", c.name, name, got)
			}
		}
	}

	if !wanted([]byte("maxPods: 5")) || wanted([]byte("imagePullCredentialsVerificationPolicy: AlwaysVerify")) || !must.Get(r.withdraw()) || host.Exists(pathOf("new")) || !host.Exists(pathOf("pulled")) {
		t.Error("a policy of the user's must end Kiln's records, and only those")
	}
}
