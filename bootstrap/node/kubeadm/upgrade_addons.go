package kubeadm

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	workloads = "/apis/apps/v1/namespaces/kube-system/"
	// longestRoll bounds a wait that a dead node, or thousands of live ones, would make endless.
	longestRoll = 2 * time.Minute
)

type namedImage struct {
	Name  string `json:"name"`
	Image string `json:"image"`
}

type workload struct {
	Spec struct {
		Template struct {
			Spec struct {
				Containers []namedImage `json:"containers"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// behind returns the image that a workload's container should get. One that the
// operator has deleted, or pointed at another repository, is left as it is.
func (u Upgrade) behind(ctx context.Context, admin *kube.Client, path, name string) (ref string, err error) {
	want, _ := containerd.Rename(u.Image, u.DesiredState.Cluster.ImageRepository).Image(name)
	w, err := kube.Get[workload](ctx, admin, workloads+path+"/"+name)
	if kube.IsNotFound(err) {
		return "", nil
	}
	for _, c := range w.Spec.Template.Spec.Containers {
		if c.Name == name && c.Image != want.Ref && strings.HasPrefix(c.Image, want.Repository()+"/"+name+":") {
			return want.Ref, nil
		}
	}
	return "", err
}

// Addons gives kube-proxy and CoreDNS the image's versions. Of CoreDNS only the image
// changes: kubeadm would replace the Deployment, and a Corefile that it takes for its own.
func (u Upgrade) Addons(ctx context.Context, admin *kube.Client) error {
	ref, err := u.behind(ctx, admin, "daemonsets", osimage.Proxy)
	if ref != "" {
		// A restore by an older image leaves a configuration in which kube-proxy is turned off.
		if err := u.NameImages(ctx, admin); err != nil {
			return err
		}
		if err := u.run(ctx, []string{"node", "phase", "addon", "kube-proxy"}, nil, func(string) {}); err != nil {
			return err
		}
		if ref, err = u.behind(ctx, admin, "daemonsets", osimage.Proxy); ref != "" {
			return errors.New("kubeadm leaves kube-proxy as it is while the pods of the API servers differ in their images")
		}
		// A node whose kube-proxy is restarting would go on calling pods that have gone.
		awaitRoll(ctx, admin, "daemonsets/"+osimage.Proxy)
	}
	if err != nil {
		return err
	}
	if ref, err = u.behind(ctx, admin, "deployments", osimage.CoreDNS); ref == "" {
		return err
	}
	var patch workload
	patch.Spec.Template.Spec.Containers = []namedImage{{osimage.CoreDNS, ref}}
	if err = kube.PatchItems(ctx, admin, workloads+"deployments/"+osimage.CoreDNS, patch); err == nil {
		awaitRoll(ctx, admin, "deployments/"+osimage.CoreDNS)
	}
	return err
}

// roll is the progress of a DaemonSet or of a Deployment.
type roll struct {
	Metadata struct{ Generation int64 }
	Status   struct {
		ObservedGeneration                                                int64
		DesiredNumberScheduled, UpdatedNumberScheduled, NumberUnavailable int
		Replicas, UpdatedReplicas, UnavailableReplicas                    int
	}
}

// awaitRoll gives a workload time to replace its pods.
func awaitRoll(ctx context.Context, admin *kube.Client, path string) {
	ctx, stop := context.WithTimeout(ctx, longestRoll)
	defer stop()
	for {
		r, err := kube.Get[roll](ctx, admin, workloads+path)
		if s := r.Status; err == nil && s.ObservedGeneration >= r.Metadata.Generation && s.NumberUnavailable+s.UnavailableReplicas == 0 &&
			s.UpdatedNumberScheduled == s.DesiredNumberScheduled && s.UpdatedReplicas == s.Replicas {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}
