package rootfs

import "github.com/kiln/kiln/layers/tree"

// defaultFiles are what image.withoutDefaults can leave out.
var defaultFiles = map[string][]string{
	"modules": {"/usr/lib/modules-load.d/containerd.conf", "/usr/lib/modules-load.d/kubelet.conf"},
	"sysctl":  {"/usr/lib/sysctl.d/60-kubelet.conf"},
}

func dropDefaults(t *tree.Tree, names []string) error {
	for _, name := range names {
		for _, path := range defaultFiles[name] {
			t.Remove(path)
		}
	}
	return nil
}
