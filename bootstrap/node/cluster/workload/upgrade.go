package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

const configMaps = "/api/v1/namespaces/kube-system/configmaps/"

// Upgrade moves a workload to another image. What the workload was is kept in the
// cluster until its pods are up, so that any control plane can go on, and undo it.
type Upgrade struct {
	Path, Selector string
	// Image has the name of its container.
	Image osimage.Container
	// Config names a ConfigMap that Write changes too, if there is one.
	Config string
	// Write changes the workload, and Await sees its pods replaced.
	Write func(context.Context) error
	Await func(ctx context.Context, r Rollout, undoing bool) error
}

type images struct {
	Spec struct {
		Template struct {
			Spec struct {
				Containers []container `json:"containers"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// ConfigMap holds a workload's configuration.
type ConfigMap struct {
	kube.TypeMeta
	kube.ObjectMeta `json:"metadata"`
	Data            map[string]string `json:"data"`
}

// saved is a workload before its upgrade, From one image To another.
type saved struct {
	From   string            `json:"from"`
	To     string            `json:"to"`
	Spec   manifests.Object  `json:"spec"`
	Config map[string]string `json:"config,omitempty"`
}

const savedKey = "saved.v1.json"

func (u Upgrade) savedName() string { return "kiln-upgrade-" + u.Image.Name }

// Run fails with a health.Fatal if the pods do not come up, and has then put the workload back.
// After any other error it is to be run again. A workload that the operator has deleted, or
// pointed at another repository, is left as it is.
func (u Upgrade) Run(ctx context.Context, c *kube.Client) error {
	running, err := u.running(ctx, c)
	if err != nil || !strings.HasPrefix(running, u.Image.Repository()+"/"+u.Image.Name+":") {
		return err
	}
	// Listed first, since the workload's own controller takes pods away as soon as it has changed.
	r := Rollout{Client: c, Selector: u.Selector, Lenient: true, New: runs(u.Image.Ref)}
	if r.Before, err = r.Pods(ctx); err != nil {
		return err
	}
	old, err := u.load(ctx, c)
	// An earlier try may have changed a part, and then its copy is the only one of how things were.
	if err == nil && running != u.Image.Ref && (old.From != running || old.To != u.Image.Ref) {
		old, err = u.save(ctx, c, running)
	}
	if err == nil && running != u.Image.Ref {
		err = u.write(ctx, c)
	}
	if err != nil || old.To != u.Image.Ref {
		return err
	}
	err = u.Await(ctx, r, false)
	if _, fatal := errors.AsType[health.Fatal](err); fatal {
		undoing := u.undo(ctx, r, old)
		if undoing == nil {
			// A copy that stays still says how things are.
			_ = c.Delete(ctx, configMaps+u.savedName())
		}
		return health.Undone(u.Image.Name, err, undoing)
	} else if err != nil {
		return err
	}
	return c.Delete(ctx, configMaps+u.savedName())
}

// running returns the workload's image, or "" if it has no such container.
func (u Upgrade) running(ctx context.Context, c *kube.Client) (string, error) {
	w, err := kube.Get[images](ctx, c, u.Path)
	for _, container := range w.Spec.Template.Spec.Containers {
		if container.Name == u.Image.Name {
			return container.Image, nil
		}
	}
	if kube.IsNotFound(err) {
		return "", nil
	}
	return "", err
}

func (u Upgrade) load(ctx context.Context, c *kube.Client) (old saved, err error) {
	m, err := kube.Get[ConfigMap](ctx, c, configMaps+u.savedName())
	if kube.IsNotFound(err) {
		return old, nil
	}
	if err == nil {
		err = json.Unmarshal([]byte(m.Data[savedKey]), &old)
	}
	if err != nil {
		return old, fmt.Errorf("reading the ConfigMap %s: %w", u.savedName(), err)
	}
	return old, nil
}

func (u Upgrade) save(ctx context.Context, c *kube.Client, from string) (saved, error) {
	w, err := kube.Get[struct{ Spec manifests.Object }](ctx, c, u.Path)
	var config ConfigMap
	if err == nil && u.Config != "" {
		config, err = kube.Get[ConfigMap](ctx, c, configMaps+u.Config)
	}
	old := saved{From: from, To: u.Image.Ref, Spec: w.Spec, Config: config.Data}
	text, errText := json.Marshal(old)
	if err := errors.Join(err, errText); err != nil {
		return old, err
	}
	m := ConfigMap{kube.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, kube.ObjectMeta{Name: u.savedName()}, map[string]string{savedKey: string(text)}}
	return old, kube.Apply(ctx, c, configMaps+m.Name, m)
}

func (u Upgrade) write(ctx context.Context, c *kube.Client) error {
	if err := u.Write(ctx); err != nil {
		return err
	}
	running, err := u.running(ctx, c)
	if err == nil && running != u.Image.Ref {
		err = fmt.Errorf("kubeadm leaves %s as it is while the pods of the API servers differ in their images", u.Image.Name)
	}
	return err
}

// runs goes by an image's name and tag, since a webhook may have sent the pod to a mirror.
func runs(image string) func(Pod) bool {
	return func(p Pod) bool {
		return slices.ContainsFunc(p.Spec.Containers, func(c container) bool { return path.Base(c.Image) == path.Base(image) })
	}
}

func (u Upgrade) undo(ctx context.Context, r Rollout, old saved) error {
	if u.Config != "" {
		if err := kube.Patch(ctx, r.Client, configMaps+u.Config, ConfigMap{Data: old.Config}); err != nil {
			return err
		}
	}
	if err := SetSpec(ctx, r.Client, u.Path, old.Spec); err != nil {
		return err
	}
	r.New = runs(old.From)
	return u.Await(ctx, r, true)
}

// SetImage changes that of the workload's container which has the image's name.
func SetImage(ctx context.Context, c *kube.Client, path string, image osimage.Container) error {
	var patch images
	patch.Spec.Template.Spec.Containers = []container{{image.Name, image.Ref}}
	return kube.PatchItems(ctx, c, path, patch)
}
