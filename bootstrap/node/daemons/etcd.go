package daemons

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// A member's certificates are kept apart from kubeadm's, which a retry erases.
const (
	EtcdCA   = "/var/lib/kiln/etcd/ca.crt"
	EtcdCert = "/var/lib/kiln/etcd/member.crt"
	EtcdKey  = "/var/lib/kiln/etcd/member.key"
)

const (
	etcdMetrics = "http://127.0.0.1:2381"
	etcdData    = "/var/lib/etcd"
)

// Etcd is this machine's member of the cluster in o.Etcd.
func Etcd(o protocol.DesiredState) Daemon {
	url := func(a netip.Addr, port uint16) string { return "https://" + netip.AddrPortFrom(a, port).String() }
	var members []string
	for _, m := range o.Etcd {
		members = append(members, m.Name+"="+url(m.Address, 2380))
	}
	client, peer := url(o.Machine.IP, 2379), url(o.Machine.IP, 2380)
	flags := map[string]string{
		"name":                        o.Machine.Name,
		"data-dir":                    etcdData,
		"listen-client-urls":          client,
		"advertise-client-urls":       client,
		"listen-peer-urls":            peer,
		"initial-advertise-peer-urls": peer,
		"listen-metrics-urls":         etcdMetrics,
		"initial-cluster":             strings.Join(members, ","),
		"initial-cluster-token":       o.ClusterName,
		// The API server's watch cache counts on this; kubeadm sets the same.
		"watch-progress-notify-interval": "5s",
	}
	// Only a member without data reads this. Replacements must not found a
	// second, empty etcd where the API servers expect the cluster's.
	if len(o.ControlPlanes) > 0 || o.JoinEtcd {
		flags["initial-cluster-state"] = "existing"
	}
	for _, side := range []string{"", "peer-"} {
		flags[side+"cert-file"], flags[side+"key-file"] = EtcdCert, EtcdKey
		flags[side+"trusted-ca-file"], flags[side+"client-cert-auth"] = EtcdCA, "true"
	}
	maps.Copy(flags, o.Cluster.Etcd.Args)

	env := map[string]string{}
	for name, value := range flags {
		env["ETCD_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))] = value
	}
	return Daemon{"etcd.service", "/run/kiln/etcd.env", host.EnvironmentFile(env)}
}

// EtcdHasData reports whether this machine's member has a log, by which etcd too knows that it has run.
func EtcdHasData(o protocol.DesiredState) bool {
	args := o.Cluster.Etcd.Args
	files, _ := os.ReadDir(cmp.Or(args["wal-dir"], filepath.Join(cmp.Or(args["data-dir"], etcdData), "member", "wal")))
	return slices.ContainsFunc(files, func(f os.DirEntry) bool { return filepath.Ext(f.Name()) == ".wal" })
}

// EtcdHealthy fails unless this machine's member is part of a quorum. One that is full passes, since a restart with a larger quota mends that.
func EtcdHealthy(ctx context.Context) error {
	if err := answersOK(ctx, etcdMetrics+"/health?exclude="+protocol.AlarmNoSpace); err != nil {
		return fmt.Errorf("etcd is down, has no quorum or is corrupt: %w", err)
	}
	return nil
}
