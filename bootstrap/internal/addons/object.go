package addons

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

const (
	// ownerLabel holds the name of the add-on that last applied an object.
	ownerLabel = "kiln/addon"
	// revisionNote tells a hook's run for one revision from its run for another.
	revisionNote = "kiln/revision"
)

// ref names an object. Namespace is set even if the kind has none, which only the API knows.
type ref struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
}

func (r ref) String() string { return r.Kind + " " + r.Name }

// groupKind is Kind for the core group, and GROUP/Kind for the others.
func (r ref) groupKind() string { return r.APIVersion[:strings.Index(r.APIVersion, "/")+1] + r.Kind }

// header is what every object has.
type header struct {
	kube.TypeMeta
	kube.ObjectMeta `json:"metadata"`
}

type object struct {
	ref
	annotations map[string]string
	body        manifests.Object
}

// addon holds its objects in the order in which they are applied.
type addon struct {
	name, namespace, revision string
	// first are the Namespaces and CustomResourceDefinitions.
	first, plain, chart, hooks []object
	// trouble is why it cannot be applied at present.
	trouble error
}

func plan(wanted protocol.Addons, image osimage.Contents) map[string]addon {
	all := map[string]addon{}
	add := func(name string, objects manifests.AddonObjects, err error) {
		x := addon{name: name, namespace: objects.Namespace}
		x.trouble = cmp.Or(err, x.fill(objects))
		all[name] = x
	}
	for name, settings := range wanted.On {
		objects, own := wanted.Objects[name]
		var err error
		if !own {
			objects, err = builtin(name, settings, image)
		}
		add(name, objects, err)
	}
	if len(wanted.NFS.Volumes) > 0 {
		objects, err := nfsVolumes(wanted.NFS, wanted.NFSServer)
		add(manifests.NFSVolumes, objects, err)
	}
	return all
}

func (x *addon) fill(objects manifests.AddonObjects) error {
	text, err := json.Marshal(objects)
	if err != nil {
		return err
	}
	x.revision = fmt.Sprintf("%.12x", sha256.Sum256(append(text, x.name...)))
	for i, body := range slices.Concat(objects.Plain, objects.Chart) {
		h, err := convert[header](body)
		if err != nil {
			return err
		}
		o := object{ref{h.APIVersion, h.Kind, cmp.Or(h.Namespace, x.namespace), h.Name}, h.Annotations, body}
		switch kind := o.groupKind(); {
		case kind == "Namespace" || kind == definitionKind:
			x.first = append(x.first, o)
		case i < len(objects.Plain):
			x.plain = append(x.plain, o)
		case o.isHook():
			x.hooks = append(x.hooks, o)
		default:
			x.chart = append(x.chart, o)
		}
	}
	for _, list := range [][]object{x.plain, x.chart, x.hooks} {
		slices.SortStableFunc(list, func(a, b object) int { return cmp.Or(cmp.Compare(a.weight(), b.weight()), rank(a.ref)-rank(b.ref)) })
	}
	return nil
}

func (x addon) refs() (refs []ref) {
	for _, o := range slices.Concat(x.first, x.plain, x.chart, x.hooks) {
		refs = append(refs, o.ref)
	}
	return refs
}

const definitionKind = "apiextensions.k8s.io/CustomResourceDefinition"

// kindOrder puts what pods need before the pods, and webhooks after what serves them.
var kindOrder = strings.Fields(`PriorityClass RuntimeClass NetworkPolicy ResourceQuota LimitRange ServiceAccount Secret ConfigMap
	StorageClass PersistentVolume PersistentVolumeClaim ClusterRole ClusterRoleBinding Role RoleBinding Service
	DaemonSet Pod ReplicaSet Deployment StatefulSet Job CronJob PodDisruptionBudget HorizontalPodAutoscaler IngressClass Ingress
	APIService MutatingWebhookConfiguration ValidatingWebhookConfiguration`)

// rank is highest for the kinds that kindOrder lacks, such as custom resources.
func rank(r ref) int {
	if i := slices.Index(kindOrder, r.Kind); i >= 0 {
		return i
	}
	return len(kindOrder)
}

// owned returns the body to apply. namespace is empty for a kind that has none.
func (o object) owned(x addon, namespace string) (manifests.Object, error) {
	mark := header{ObjectMeta: kube.ObjectMeta{Namespace: namespace, Labels: map[string]string{ownerLabel: x.name}}}
	body := o.body
	if o.isHook() {
		mark.Annotations = map[string]string{revisionNote: x.revision}
		if o.groupKind() == jobKind {
			// A Job that deletes itself could end unseen, and be run again and again.
			body = body.Merge(manifests.Object{"spec": json.RawMessage(`{"ttlSecondsAfterFinished": null}`)})
		}
	}
	over, err := convert[manifests.Object](mark)
	return body.Merge(over), err
}

// convert reads one value's JSON as another type.
func convert[To, From any](from From) (to To, err error) {
	text, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(text, &to)
	}
	return to, err
}
