package containerd

import (
	"encoding/json"
	"testing"
	"testing/fstest"

	"github.com/pelletier/go-toml/v2"

	"github.com/kiln/kiln/manifests"
)

func TestUserSettingsMergeOverKilns(t *testing.T) {
	const text = "a \"b\" 'c' $(d) %e\n[f]"
	quoted, _ := json.Marshal(text)
	runtimes, err := Runtimes(fstest.MapFS{"crun.toml": {Data: []byte("runtime_type = 'io.containerd.runc.v2'\n[options]\nBinaryName = '/usr/bin/crun'\n")}})
	if err != nil {
		t.Fatal(err)
	}
	out, err := Config("example/pause:1", "/hosts", runtimes, manifests.Containerd{Config: manifests.Object{
		"oom_score": json.RawMessage(`-999`),
		"temp":      quoted,
		"plugins":   json.RawMessage(`{"io.containerd.cri.v1.runtime": {"containerd": {"runtimes": {"runc": {"options": {"SystemdCgroup": false}}}}}}`),
	}})
	if err != nil {
		t.Fatal(err)
	}
	var got struct {
		Version  int
		OOMScore int `toml:"oom_score"`
		Temp     string
		Plugins  map[string]struct {
			Pinned     map[string]string `toml:"pinned_images"`
			Containerd struct {
				Runtimes map[string]struct {
					Type    string `toml:"runtime_type"`
					Options struct {
						SystemdCgroup bool
						BinaryName    string
					}
				}
			}
		}
	}
	if err := toml.Unmarshal(out, &got); err != nil {
		t.Fatalf("%v in\n%s", err, out)
	}
	r := got.Plugins["io.containerd.cri.v1.runtime"].Containerd.Runtimes
	if got.Version != 3 || got.OOMScore != -999 || got.Temp != text ||
		got.Plugins["io.containerd.cri.v1.images"].Pinned["sandbox"] != "example/pause:1" ||
		r["runc"].Type != "io.containerd.runc.v2" || r["runc"].Options.SystemdCgroup || r["crun"].Options.BinaryName != "/usr/bin/crun" {
		t.Errorf("read back %+v from\n%s", got, out)
	}
}
