package revocation

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	statePath      = kubeadm.PKIDir + "/kiln/revocations.v1.json"
	kubeconfigPath = kubeadm.PKIDir + "/kiln/revocations.conf"
)

// state is what a control plane keeps, to go on refusing after a reboot.
type state struct {
	protocol.Revocations
	// Closed is the latest revocation after which it closed its API server's connections.
	Closed time.Time `json:"closed,omitzero"`
}

// writing guards the state and the API server's file, which an apply writes too.
var writing sync.Mutex

// update changes the state, and writes the API server's file from it and from the settings' authorizers.
func update(change func(*state)) (s state, err error) {
	writing.Lock()
	defer writing.Unlock()
	text, err := os.ReadFile(statePath)
	if err == nil {
		err = json.Unmarshal(text, &s)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, fmt.Errorf("reading %s: %w", statePath, err)
	}
	change(&s)
	if text, err = json.Marshal(s); err != nil {
		return s, err
	}
	if _, err := host.WriteFile(statePath, text, 0o600); err != nil || !host.Exists(kubeadm.AuthorizersPath) {
		return s, err
	}
	return s, configure(s.Revocations)
}

func configure(list protocol.Revocations) error {
	base, errBase := os.ReadFile(kubeadm.AuthorizersPath)
	ca, errCA := os.ReadFile(kubeadm.PKIDir + "/ca.crt")
	kubeconfig, errAccess := kube.Access{Cluster: "kiln-boot", User: "anonymous", Server: "https://" + WebhookAddress, CA: string(ca)}.Kubeconfig()
	config, err := Configuration(base, list, kubeconfigPath, time.Now())
	if err := errors.Join(errBase, errCA, errAccess, err); err != nil {
		return err
	}
	if _, err := host.WriteFile(kubeconfigPath, kubeconfig, 0o600); err != nil {
		return err
	}
	_, err = host.WriteFile(kubeadm.AuthorizationPath, config, 0o600)
	return err
}

// Refresh follows a change of the settings' authorizers.
func Refresh() error {
	_, err := update(func(*state) {})
	return err
}

// Furnish is for a control plane whose API server has yet to start for the first time.
func Furnish(list *protocol.Revocations) error {
	_, err := update(func(s *state) {
		s.merge(list, time.Now())
		s.Closed = compile(s.Revocations, time.Now()).latest
	})
	return err
}

func (s *state) merge(list *protocol.Revocations, now time.Time) {
	if list != nil {
		s.Revocations = list.Merge(now, s.Revocations)
	}
}
