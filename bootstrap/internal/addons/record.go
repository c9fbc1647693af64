package addons

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"

	"github.com/kiln/kiln/bootstrap/kube"
)

const (
	recordsPath   = "/api/v1/namespaces/kube-system/configmaps"
	recordPrefix  = "kiln-addon-"
	recordLabel   = "kiln/addon-record"
	recordVersion = 1
)

// stage is how far a revision has come.
type stage string

const (
	stageBegun stage = "begun"
	// stagePrepared follows the hooks that run before a chart's objects, and stageFollowed those that run after.
	stagePrepared stage = "prepared"
	stageFollowed stage = "followed"
	stageDone     stage = "done"
)

// record is what the cluster knows of an add-on, in a ConfigMap.
type record struct {
	Version  int    `json:"version"`
	Revision string `json:"revision"`
	Stage    stage  `json:"stage"`
	// Installed means that some revision has been done, so the next is an upgrade.
	Installed bool `json:"installed"`
	// Objects are all that may exist, of this revision and of earlier ones.
	Objects []ref `json:"objects"`

	name string
}

type configMap struct {
	header
	Data map[string]string `json:"data"`
}

func (r record) holds(x addon) bool {
	return x.trouble == nil && r.Revision == x.revision && r.Stage == stageDone
}

func (r record) path() string { return recordsPath + "/" + recordPrefix + r.name }

func readRecords(ctx context.Context, api *kube.Client) (map[string]record, error) {
	stored, err := kube.List[configMap](ctx, api, recordsPath+"?labelSelector="+url.QueryEscape(recordLabel))
	if err != nil {
		return nil, err
	}
	records := map[string]record{}
	for _, c := range stored {
		r := record{name: c.Labels[recordLabel]}
		err := json.Unmarshal([]byte(c.Data["record"]), &r)
		if r.Version > recordVersion {
			return nil, fmt.Errorf("the ConfigMap kube-system/%s has format %d and this Kiln reads up to %d; boot this control plane from a newer image", c.Name, r.Version, recordVersion)
		}
		if err != nil {
			return nil, fmt.Errorf("the ConfigMap kube-system/%s is damaged (%w); delete it, and the add-on is applied afresh", c.Name, err)
		}
		records[r.name] = r
	}
	return records, nil
}

func (r record) write(ctx context.Context, api *kube.Client) error {
	r.Version = recordVersion
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	meta := kube.ObjectMeta{Name: recordPrefix + r.name, Labels: map[string]string{recordLabel: r.name}}
	return kube.Apply(ctx, api, r.path(), configMap{header{kube.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, meta}, map[string]string{"record": string(text)}})
}
