package containerd

import (
	"slices"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// Needed returns the image without the container images that a machine never runs.
// One whose role is not known yet gets those that every node needs.
func Needed(image osimage.Contents, m manifests.Machine) osimage.Contents {
	image.Images = slices.DeleteFunc(slices.Clone(image.Images), func(i osimage.Container) bool {
		return i.Role == osimage.RoleControlPlane && !m.Plays(manifests.ControlPlane)
	})
	return image
}

// Rename returns the image with Kubernetes' container images under another
// repository, if one is given, and named as kubeadm expects them there.
func Rename(image osimage.Contents, repository string) osimage.Contents {
	if repository == "" {
		return image
	}
	image.Images = slices.Clone(image.Images)
	for i, from := range image.Images {
		switch {
		case from.Name == "", from.Name == osimage.Probe:
		case from.Name == osimage.CoreDNS && repository == "registry.k8s.io":
			image.Images[i].Ref = repository + "/coredns/coredns:" + from.Tag()
		default:
			image.Images[i].Ref = repository + "/" + from.Name + ":" + from.Tag()
		}
	}
	return image
}
