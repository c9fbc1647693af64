package join

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	records = "/api/v1/namespaces/" + namespace + "/configmaps/"
	// recordKey carries the record's format in its name.
	recordKey = "admission.v1.json"
	nodes     = "/api/v1/nodes/"
	// roleAnnotation also marks a Node as having been given its labels.
	roleAnnotation = "kiln/role"
)

type configMap struct {
	kube.TypeMeta
	kube.ObjectMeta `json:"metadata"`
	Data            map[string]string `json:"data"`
}

func writeRecord(ctx context.Context, c *kube.Client, a protocol.Admission) error {
	text, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return kube.Apply(ctx, c, records+a.Name, configMap{
		kube.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		kube.ObjectMeta{Name: a.Name},
		map[string]string{recordKey: string(text)},
	})
}

func readRecord(ctx context.Context, c *kube.Client, name string) (protocol.Admission, error) {
	var a protocol.Admission
	m, err := kube.Get[configMap](ctx, c, records+name)
	if err == nil {
		err = json.Unmarshal([]byte(m.Data[recordKey]), &a)
	}
	if err != nil {
		return a, fmt.Errorf("reading the admission of %s: %w", name, err)
	}
	return a, nil
}

// label is done from here because a kubelet may not give itself role labels.
func label(ctx context.Context, c *kube.Client, a protocol.Admission) error {
	meta := kube.ObjectMeta{Labels: a.Labels, Annotations: map[string]string{roleAnnotation: a.Role}}
	if err := kube.Patch(ctx, c, nodes+a.Name, kube.Node{ObjectMeta: meta}); err != nil && !kube.IsNotFound(err) {
		return fmt.Errorf("labelling %s: %w", a.Name, err)
	}
	return nil
}

// Labelled reports whether a Node has been given its labels.
func Labelled(n kube.Node) bool { return n.Annotations[roleAnnotation] != "" }

// Label gives those of the Nodes that were admitted their labels.
func Label(ctx context.Context, c *kube.Client, names []string) error {
	for _, name := range names {
		a, err := readRecord(ctx, c, name)
		if kube.IsNotFound(err) {
			continue
		}
		if err == nil {
			err = label(ctx, c, a)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Sweep leaves a new cluster with no token and no Node but its founder's. On an
// etcd that kubeadm does not run, a candidate that lost may have left both. It
// spares what was admitted: there, the caller may itself have lost without knowing.
func Sweep(ctx context.Context, c *kube.Client, founder string) error {
	if err := c.Delete(ctx, secrets+"?fieldSelector=type%3D"+tokenType+"&labelSelector=%21"+nodeLabel); err != nil {
		return fmt.Errorf("deleting init's token: %w", err)
	}
	all, err := kube.List[kube.Node](ctx, c, "/api/v1/nodes")
	for _, n := range all {
		if n.Name != founder && err == nil {
			if _, err = readRecord(ctx, c, n.Name); kube.IsNotFound(err) {
				err = c.Delete(ctx, nodes+n.Name)
			}
		}
	}
	return err
}
