package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"time"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const kubeconfigLife = 24 * time.Hour

func newKubeconfig(g *globals) *cobra.Command {
	var life time.Duration
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print an administrator's kubeconfig for the cluster",
		Long: `Print an administrator's kubeconfig for the cluster.

Its key is made here and never sent. Kubernetes cannot revoke a certificate, so
keep --life short and run this again when it ends.`,
		Example: `  kiln kubeconfig > .kiln/kubeconfig && kubectl --kubeconfig .kiln/kubeconfig get nodes
  kiln kubeconfig --life 15m`,
		Args: cobra.NoArgs,
		RunE: g.asOperator(func(cmd *cobra.Command, o operator, _ []string) error {
			config, err := o.kubeconfig(cmd.Context(), life)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(config)
			return err
		}),
	}
	cmd.Flags().DurationVar(&life, "life", kubeconfigLife, "how long it works")
	return cmd
}

// kubeconfig is the one place that makes one.
func (o operator) kubeconfig(ctx context.Context, life time.Duration) ([]byte, error) {
	lifeSeconds, err := seconds("life", life)
	if err != nil {
		return nil, err
	}
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	csr, errCSR := pki.NewCSR(key)
	keyPEM, errKey := pki.EncodeKey(key)
	if err := cmp.Or(errCSR, errKey); err != nil {
		return nil, err
	}
	access, err := o.Access(ctx, protocol.AccessRequest{CSR: csr, Seconds: lifeSeconds})
	if err != nil {
		return nil, err
	}
	return encodeKubeconfig(access, keyPEM)
}

func encodeKubeconfig(a protocol.Access, key string) ([]byte, error) {
	type entry struct {
		Name    string            `yaml:"name"`
		Cluster map[string]string `yaml:"cluster,omitempty"`
		User    map[string]string `yaml:"user,omitempty"`
		Context map[string]string `yaml:"context,omitempty"`
	}
	data := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	// With a prefix, no cluster's name reads as a number or a boolean.
	name, user := "kiln-"+a.Cluster, "kiln-"+a.Cluster+"-admin"
	cluster := map[string]string{"server": a.Server, "certificate-authority-data": data(a.CA)}
	if a.ServerName != "" {
		cluster["tls-server-name"] = a.ServerName
	}
	return yaml.Marshal(struct {
		APIVersion string  `yaml:"apiVersion"`
		Kind       string  `yaml:"kind"`
		Clusters   []entry `yaml:"clusters"`
		Users      []entry `yaml:"users"`
		Contexts   []entry `yaml:"contexts"`
		Current    string  `yaml:"current-context"`
	}{
		"v1", "Config",
		[]entry{{Name: name, Cluster: cluster}},
		[]entry{{Name: user, User: map[string]string{"client-certificate-data": data(a.Certificate), "client-key-data": data(key)}}},
		[]entry{{Name: name, Context: map[string]string{"cluster": name, "user": user}}},
		name,
	})
}
