package kubeadm

import (
	"os"
	"regexp"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/manifests"
)

var taintsFlag = regexp.MustCompile(` ?--register-with-taints=[^ "]*`)

// KeepTaints has a worker's kubelet give the machine's taints to a Node that is made anew. It restarts nothing.
func KeepTaints(m manifests.Machine) error {
	const path = kubeletDir + "/kubeadm-flags.env"
	if _, own := m.Kubelet.Args["register-with-taints"]; own || m.Plays(manifests.ControlPlane) {
		return nil
	}
	text, err := os.ReadFile(path)
	if err == nil {
		_, err = host.WriteFile(path, []byte(withTaints(string(text), m.Taints)), 0o600)
	}
	return err
}

func withTaints(env string, taints []string) string {
	flag := "--register-with-taints=" + strings.Join(taints, ",")
	if strings.TrimSpace(taintsFlag.FindString(env)) == flag {
		return env
	}
	if env = taintsFlag.ReplaceAllLiteralString(env, ""); len(taints) == 0 {
		return env
	}
	return strings.Replace(env, `="`, `="`+flag+" ", 1)
}
