package kubeadm

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln/builder/osimage"
)

func TestUpgradeNeedsNoNetwork(t *testing.T) {
	u := Upgrade{Image: osimage.Contents{Kubernetes: "1.37.2"}}
	u.DesiredState.Machine.Kubeadm.IgnorePreflightErrors = []string{"NumCPU"}
	text, err := u.config("addon")
	var got upgradeConfiguration
	if err != nil || json.Unmarshal(text, &got) != nil || got.Apply.KubernetesVersion != "v1.37.2" {
		t.Fatalf("%s, %v", text, err)
	}
	for _, node := range []upgradeNode{got.Apply.upgradeNode, got.Node} {
		if node.ImagePullPolicy != "Never" || node.Patches.Directory != patchDir || !slices.Equal(node.IgnorePreflightErrors, []string{"NumCPU"}) {
			t.Errorf("%s", text)
		}
	}
}

// kubeadm refuses "all" beside a check's name, and a machine's list adds up from several places.
func TestUpgradeIgnoresAllChecksAsInitDoes(t *testing.T) {
	var u Upgrade
	u.DesiredState.Machine.Kubeadm.IgnorePreflightErrors = []string{"NumCPU", "all"}
	text, err := u.config()
	var got upgradeConfiguration
	if err != nil || json.Unmarshal(text, &got) != nil {
		t.Fatalf("%s, %v", text, err)
	}
	if all := slices.Concat(got.Apply.IgnorePreflightErrors, got.Node.IgnorePreflightErrors); !slices.Equal(all, []string{"all", "all"}) {
		t.Errorf("%s", text)
	}
}

func TestUpgradeRemovesWhatEarlierRunsLeft(t *testing.T) {
	const flags, tmp = "var/lib/kubelet/kubeadm-flags.env", "etc/kubernetes/tmp"
	root := t.TempDir()
	err := os.CopyFS(root, fstest.MapFS{
		flags: {Data: []byte(`KUBELET_KUBEADM_ARGS="--hostname-override=w1 --pod-infra-container-image=registry.k8s.io/pause:3.10.1"` + "\n")},
		tmp + "/kubeadm-backup-etcd-2026-01-01-00-00-00/etcd/member/snap/db": {},
		tmp + "/kubeadm-backup-manifests-2026-01-01-00-00-00/etcd.yaml":      {},
	})
	if err := errors.Join(err, prepareUpgrade(root)); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(root + "/" + flags); string(got) != `KUBELET_KUBEADM_ARGS="--hostname-override=w1"`+"\n" {
		t.Errorf("the kubelet's flags are %s, %v", got, err)
	}
	if left, err := os.ReadDir(root + "/" + tmp); len(left) != 1 || left[0].Name() != "kubeadm-backup-manifests-2026-01-01-00-00-00" {
		t.Errorf("left are %v, %v", left, err)
	}
}
