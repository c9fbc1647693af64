package kubeadm

import (
	"context"
	"encoding/json"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

const certifyPath = "/run/kiln/kubeadm-certificate.yaml"

// Certify makes the API server's certificate ahead of an init or a join, if this
// machine has names of its own. In the cluster's configuration they would be
// every control plane's, and a machine added later would have none.
func Certify(ctx context.Context, o protocol.DesiredState, image osimage.Contents) error {
	var own []string
	if o.Machine.AccessIP.IsValid() {
		own = append(own, o.Machine.AccessIP.String())
	}
	if o.Machine.PublicName != "" {
		own = append(own, o.Machine.PublicName)
	}
	if len(own) == 0 {
		return nil
	}
	cluster, err := clusterConfig(o, image)
	if err != nil {
		return err
	}
	cluster.APIServer.CertSANs = append(cluster.APIServer.CertSANs, own...)
	var s stream
	s.add(json.Marshal(initConfig(o)))
	s.add(json.Marshal(cluster))
	if s.err != nil {
		return s.err
	}
	if _, err := host.WriteFile(certifyPath, s.text.Bytes(), 0o600); err != nil {
		return err
	}
	return host.Run(ctx, "kubeadm", "init", "phase", "certs", "apiserver", "--config", certifyPath)
}
