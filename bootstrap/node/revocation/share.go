package revocation

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	configMaps = "/api/v1/namespaces/kube-system/configmaps"
	sharedName = "kiln-revocations"
	listKey    = "v1.json.gz"
	macKey     = "v1.hmac"
)

type configMap struct {
	kube.TypeMeta
	kube.ObjectMeta `json:"metadata"`
	BinaryData      map[string][]byte `json:"binaryData"`
}

// Sharer keeps the revocations in the cluster too, for a control plane that comes back while the rendezvous is away.
type Sharer struct {
	Status *control.Status
	// Own is what this control plane enforces, and Shared receives the cluster's.
	Own     control.Input[protocol.Revocations]
	Shared  *control.Value[protocol.Revocations]
	Serving control.Input[bool]

	Connect func() (*kube.Client, error)
}

// Run implements control.Controller.
func (s Sharer) Run(ctx context.Context) {
	const task = "sharing the revocations"
	var admin *kube.Client
	var key []byte
	if s.Status.Until(ctx, task, func(context.Context) (err error) {
		if key, err = os.ReadFile(kubeadm.PKIDir + "/ca.key"); err == nil {
			admin, err = s.Connect()
		}
		return err
	}) != nil {
		return
	}
	var listed control.Value[bool]
	go kube.Watch(ctx, admin, configMaps+"?fieldSelector=metadata.name%3D"+sharedName, func(all []configMap) {
		var list protocol.Revocations
		for _, m := range all {
			list = open(m.BinaryData, key)
		}
		s.Shared.Set(list)
		listed.Set(true)
	}, nil)
	s.Status.Keep(ctx, task, control.Resync, func(ctx context.Context) error {
		now, shared := time.Now(), s.Shared.Get()
		all := shared.Merge(now, s.Own.Get())
		if !listed.Get() || !s.Serving.Get() || all.List == nil || reflect.DeepEqual(all, shared.With(now)) {
			return nil
		}
		data, err := seal(all, key)
		if err != nil {
			return err
		}
		// What this overwrites, its writer adds again.
		return kube.Apply(ctx, admin, configMaps+"/"+sharedName, configMap{kube.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, kube.ObjectMeta{Name: sharedName}, data})
	}, s.Own, s.Shared, s.Serving, &listed)
}

func mac(data, key []byte) []byte {
	h := hmac.New(sha256.New, append([]byte(sharedName), key...))
	h.Write(data)
	return h.Sum(nil)
}

// seal signs the list, since whoever may write a ConfigMap could otherwise lock anyone out.
func seal(list protocol.Revocations, key []byte) (map[string][]byte, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(w).Encode(list), w.Close())
	return map[string][]byte{listKey: packed.Bytes(), macKey: mac(packed.Bytes(), key)}, err
}

// open returns an empty list for what no control plane has sealed.
func open(data map[string][]byte, key []byte) (list protocol.Revocations) {
	if !hmac.Equal(data[macKey], mac(data[listKey], key)) {
		return list
	}
	if r, err := gzip.NewReader(bytes.NewReader(data[listKey])); err != nil || json.NewDecoder(r).Decode(&list) != nil {
		return protocol.Revocations{}
	}
	return list
}
