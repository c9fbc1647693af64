package protocol

import "github.com/kiln/kiln/manifests"

// RouteChange needs an operator's certificate. Unlike RouteApply it has a plan, asks for consent,
// and lets a stopped rollout go on.
const RouteChange = "/v1/operator/change"

// Part is something that takes up a changed setting only when it is told to, mostly by a restart.
type Part string

// The parts of a machine.
const (
	PartResolver          Part = "resolver"
	PartClock             Part = "clock"
	PartContainerd        Part = "containerd"
	PartKubelet           Part = "kubelet"
	PartEtcd              Part = "etcd"
	PartCertificate       Part = "certificate"
	PartAPIServer         Part = "kube-apiserver"
	PartControllerManager Part = "kube-controller-manager"
	PartScheduler         Part = "kube-scheduler"
)

// The parts that a cluster has once, which a control plane changes through the API.
const (
	// PartKubeadm is the ConfigMaps from which joins and upgrades take their settings.
	PartKubeadm   Part = "kubeadm"
	PartKubeProxy Part = "kube-proxy"
	PartCorefile  Part = "corefile"
	// PartCoreDNS is its Deployment.
	PartCoreDNS Part = "coredns"
)

// Parts holds a digest of each part's settings. Only the rendezvous works them out,
// so a node of another release cannot disagree. An empty one matches no settings.
type Parts map[Part]string

// ApplyStep lets a machine take up the settings in its desired state.
type ApplyStep struct {
	Number uint64 `json:"number"`
	// Manifest counts the manifests applied, up to the one in this desired state.
	Manifest uint64 `json:"manifest"`
	// Shared, if set, are the cluster's parts to change, in place of the machine's.
	Shared Parts `json:"shared,omitempty"`
	// Mending means that what restarts is down already, and may stay so until others have
	// changed too. It need not wait for them, and has only to keep running.
	Mending bool `json:"mending,omitempty"`
}

// ApplyReport is how an ApplyStep stands.
type ApplyReport struct {
	Number   uint64 `json:"number"`
	Manifest uint64 `json:"manifest"`
	// Doing is empty once the step is over.
	Doing string `json:"doing,omitempty"`
	// Shared are those of the cluster's parts that it has touched, as it left them.
	Shared Parts `json:"shared,omitempty"`
	// Failure says what went wrong, and whether it was undone.
	Failure string `json:"failure,omitempty"`
}

// ChangeRequest replaces the manifest that the rendezvous serves, and lets a stopped rollout go on.
type ChangeRequest struct {
	Manifest manifests.Manifest `json:"manifest"`
	DryRun   bool               `json:"dryRun,omitempty"`
	// Consent repeats that of a dry run's plan.
	Consent string `json:"consent,omitempty"`
	// Batch is how many workers change at a time. Zero is a tenth of them.
	Batch int `json:"batch,omitempty"`
}

// ChangePlan is what a manifest would do, or has begun to.
type ChangePlan struct {
	Applied
	Keys  []ChangedKey `json:"keys"`
	Steps []ChangeStep `json:"steps"`
	// Destroys lists the objects that are deleted, and the evictions.
	Destroys []string `json:"destroys"`
	// Consent stands for Destroys, and is empty with it.
	Consent string   `json:"consent,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

// ChangedKey is a key of the manifest whose value differs.
type ChangedKey struct {
	Key string `json:"key"`
	// Effect is live, rollout, image, user-data or new-machines.
	Effect string `json:"effect"`
	Detail string `json:"detail"`
}

// ChangeStep is the same work on some machines, or on the cluster if it names none.
type ChangeStep struct {
	Machines []string `json:"machines,omitempty"`
	Parts    []Part   `json:"parts,omitempty"`
	Text     string   `json:"text"`
}

// ChangeStatus is where the rollout of a changed manifest stands. It is zero when nothing is behind.
type ChangeStatus struct {
	// Behind counts the live machines that have yet to change, and the cluster's own parts as one.
	Behind int `json:"behind"`
	// Progress says what is being done, or waited for.
	Progress []string `json:"progress,omitempty"`
	// Stopped is the failure that holds the rollout until a manifest is applied.
	Stopped string `json:"stopped,omitempty"`
	// Away names the silent machines that catch up when they are back.
	Away []string `json:"away,omitempty"`
	// Frozen means that the manifest is a backup's, and that neither settings nor add-ons are applied.
	Frozen bool `json:"frozen,omitempty"`
}

// LabelsAndTaints are a Node's labels and taints.
type LabelsAndTaints struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []string          `json:"taints,omitempty"`
}

// Relabelling is what a changed manifest does to a Node, beside the labels of its Admission.
// What others have put on the Node stays.
type Relabelling struct {
	// Unlabel holds keys. The others hold taints as the manifest spells them.
	Unlabel []string `json:"unlabel,omitempty"`
	Untaint []string `json:"untaint,omitempty"`
	Taint   []string `json:"taint,omitempty"`
}
