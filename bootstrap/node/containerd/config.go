// Package containerd configures and starts a node's containerd, and gives it
// the container images that are baked into the OS image.
package containerd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/kiln/kiln/manifests"
)

// RuntimesDir holds NAME.toml for each further runtime that a layer brings: the
// body of its table in containerd's configuration.
const RuntimesDir = "/usr/share/kiln/runtimes"

type config struct {
	Version int      `json:"version"`
	Imports []string `json:"imports"`
	GRPC    struct {
		Address string `json:"address"`
	} `json:"grpc,omitzero"`
	Plugins plugins `json:"plugins"`
}

type plugins struct {
	Images struct {
		Pinned   map[string]string `json:"pinned_images"`
		Registry struct {
			ConfigPath string `json:"config_path"`
		} `json:"registry"`
	} `json:"io.containerd.cri.v1.images"`
	Runtime struct {
		Containerd struct {
			Default  string           `json:"default_runtime_name,omitempty"`
			Runtimes manifests.Object `json:"runtimes"`
		} `json:"containerd"`
		CNI struct {
			BinDirs []string `json:"bin_dirs"`
		} `json:"cni"`
	} `json:"io.containerd.cri.v1.runtime"`
}

const (
	runc     = `{"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": true}}`
	cgroupfs = `{"options": {"SystemdCgroup": false}}`
)

// Runtimes reads the runtimes in RuntimesDir, by name.
func Runtimes(dir fs.FS) (manifests.Object, error) {
	files, err := fs.Glob(dir, "*.toml")
	if err != nil {
		return nil, err
	}
	runtimes := manifests.Object{}
	for _, file := range files {
		text, err := fs.ReadFile(dir, file)
		if err != nil {
			return nil, err
		}
		var table map[string]any
		if err := toml.Unmarshal(text, &table); err != nil {
			return nil, fmt.Errorf("reading %s/%s: %w", RuntimesDir, file, err)
		}
		if runtimes[strings.TrimSuffix(file, ".toml")], err = json.Marshal(table); err != nil {
			return nil, err
		}
	}
	return runtimes, nil
}

// Config returns config.toml, with the user's settings merged over Kiln's.
// containerd looks for each registry's hosts.toml below hostsDir.
func Config(pauseImage, hostsDir string, runtimes manifests.Object, user manifests.Containerd) ([]byte, error) {
	// Installers of runtimes, such as NVIDIA's, put their settings there.
	c := config{Version: 3, Imports: []string{"/etc/containerd/conf.d/*.toml"}}
	c.GRPC.Address = user.Socket
	c.Plugins.Images.Pinned = map[string]string{"sandbox": cmp.Or(user.SandboxImage, pauseImage)}
	c.Plugins.Images.Registry.ConfigPath = hostsDir
	// Other pod networks install their plugins in the first.
	c.Plugins.Runtime.CNI.BinDirs = []string{"/opt/cni/bin", "/usr/lib/cni"}
	runtimes = manifests.Object{"runc": json.RawMessage(runc)}.Merge(runtimes)
	if user.CgroupDriver == "cgroupfs" {
		for name, table := range runtimes {
			if bytes.Contains(table, []byte(`"SystemdCgroup"`)) {
				runtimes = runtimes.Merge(manifests.Object{name: json.RawMessage(cgroupfs)})
			}
		}
	}
	c.Plugins.Runtime.Containerd.Runtimes, c.Plugins.Runtime.Containerd.Default = runtimes, user.DefaultRuntime
	merged, err := manifests.MergeJSON(c, user.Config)
	if err != nil {
		return nil, err
	}
	return toTOML(merged)
}

func toTOML(text []byte) ([]byte, error) {
	var table map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	// Without this, 3 would come out as 3.0, which containerd refuses.
	decoder.UseNumber()
	if err := decoder.Decode(&table); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	if err := toml.NewEncoder(&out).SetMarshalJSONNumbers(true).Encode(table); err != nil {
		return nil, fmt.Errorf("containerd.config cannot be written as TOML: %w", err)
	}
	return out.Bytes(), nil
}
