package change

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Digests returns those of the parts that a machine has.
func Digests(m manifests.Manifest, machine manifests.Machine, runsEtcd bool) protocol.Parts {
	has := []protocol.Part{resolver, clock}
	if machine.InKubernetes() {
		has = append(has, containerd, kubelet)
	}
	if runsEtcd {
		has = append(has, etcd)
	}
	if machine.Plays(manifests.ControlPlane) {
		has = append(has, certificate, apiServer, manager, scheduler)
	} else {
		m.Cluster.APIServer = manifests.APIServer{}
	}
	if !m.StackedEtcd() {
		// kubeadm does not write that etcd's configuration.
		machine.Kubeadm.Patches = maps.Clone(machine.Kubeadm.Patches)
		maps.DeleteFunc(machine.Kubeadm.Patches, func(_ string, p manifests.Patch) bool { return targets[p.Target] == etcd })
	}
	return digests(m, machine, has)
}

// SharedDigests returns those of the cluster's own parts, as that control plane would make them.
func SharedDigests(m manifests.Manifest, controlPlane manifests.Machine) protocol.Parts {
	has := []protocol.Part{kubeadm, corefile, coreDNS}
	if m.Cluster.KubeProxy.Mode != "none" {
		has = append(has, kubeProxy)
	}
	return digests(m, controlPlane, has)
}

// digests leaves out what is not set, so that a later release's new keys restart nothing.
func digests(m manifests.Manifest, machine manifests.Machine, has []protocol.Part) protocol.Parts {
	c := byValue(m.Cluster, m.Secrets)
	c.Node, c.Addons, c.NFS = manifests.Settings{}, nil, manifests.NFSStorage{}
	own := members(encode(machine))
	roots := map[string]manifests.Object{"cluster": members(encode(c)), "node": own, "nodes": own}
	inputs := map[protocol.Part]map[string]json.RawMessage{}
	add := func(p protocol.Part, key string, value json.RawMessage) {
		if inputs[p] == nil {
			inputs[p] = map[string]json.RawMessage{}
		}
		if !empty(value) {
			inputs[p][key] = value
		}
	}
	for _, r := range rules {
		for _, p := range r.parts {
			if path := slices.DeleteFunc(r.path(), func(name string) bool { return name == "*" }); slices.Contains(has, p) {
				add(p, r.key, lookUp(roots[path[0]], path[1:]))
			}
		}
	}
	for name, patch := range machine.Kubeadm.Patches {
		add(targets[patch.Target], "patch "+name, encode(patch))
	}
	if len(c.Registries) > 0 {
		add(containerd, "registries", encode(true))
	}
	if c.Proxy.HTTP+c.Proxy.HTTPS != "" {
		// It is among the hosts that are reached directly.
		add(containerd, "direct", encode(c.Endpoint.PublicName))
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(c.ControllerManager.Args)), func(v string) bool { return strings.Contains(v, "/kiln/files/") }) {
		add(manager, "files", encode(c.APIServer.Files))
	}
	all := protocol.Parts{}
	for _, p := range has {
		add(p, "", nil)
		all[p] = digest(inputs[p])
	}
	return all
}

func lookUp(o manifests.Object, path []string) json.RawMessage {
	if len(path) == 1 {
		return o[path[0]]
	}
	return lookUp(members(o[path[0]]), path[1:])
}

// byValue has each secret stand for its value, since where the operator keeps it concerns no
// machine. Of named certificates only the names count: the API server reads the files anew.
func byValue(c manifests.Cluster, values manifests.SecretValues) manifests.Cluster {
	value := func(s manifests.Secret) manifests.Secret {
		if s == (manifests.Secret{}) {
			return s
		}
		return manifests.Secret{Env: digest(values.Of(s))}
	}
	c.Proxy.Password = value(c.Proxy.Password)
	c.Backup.S3.AccessKey, c.Backup.S3.SecretKey = value(c.Backup.S3.AccessKey), value(c.Backup.S3.SecretKey)
	c.Registries, c.APIServer.Files = maps.Clone(c.Registries), maps.Clone(c.APIServer.Files)
	for host, r := range c.Registries {
		r.Password = value(r.Password)
		c.Registries[host] = r
	}
	for name, s := range c.APIServer.Files {
		c.APIServer.Files[name] = value(s)
	}
	c.APIServer.Certificates = slices.Clone(c.APIServer.Certificates)
	for i, named := range c.APIServer.Certificates {
		c.APIServer.Certificates[i] = manifests.NamedCertificate{Names: named.Names}
	}
	return c
}

// Behind lists the wanted parts that are not as had, in the order in which they change.
func Behind(had, wanted protocol.Parts) (parts []protocol.Part) {
	for _, p := range order {
		if want, ok := wanted[p]; ok && had[p] != want {
			parts = append(parts, p)
		}
	}
	return parts
}
