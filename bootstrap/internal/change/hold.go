package change

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Adopt returns the desired state as a member takes it up: whole, but for what only new machines get.
func Adopt(running, wanted protocol.DesiredState) protocol.DesiredState {
	c := &wanted.Machine.Containerd
	c.Socket, c.CgroupDriver = running.Machine.Containerd.Socket, running.Machine.Containerd.CgroupDriver
	return wanted
}

// Hold returns the desired state as a member may act on it without an ApplyStep. What would restart
// something stays as it is running, so that not even a reboot takes it up.
func Hold(running, wanted protocol.DesiredState) protocol.DesiredState {
	o := Adopt(running, wanted)
	if wanted.Frozen {
		o.Parts, o.Cluster, o.Machine.Settings, o.Secrets = running.Parts, running.Cluster, running.Machine.Settings, running.Secrets
		o.Machine.AccessIP, o.Machine.PublicName = running.Machine.AccessIP, running.Machine.PublicName
		// A backup may lack machines that have joined since.
		o.EtcdClients = slices.Concat(running.EtcdClients, wanted.EtcdClients)
		slices.SortFunc(o.EtcdClients, netip.Addr.Compare)
		o.EtcdClients = slices.Compact(o.EtcdClients)
		return o
	}
	if wanted.Parts != nil && len(Behind(running.Parts, wanted.Parts)) == 0 {
		return o
	}
	was, is := running.Cluster, wanted.Cluster
	o.Parts, o.Cluster, o.Machine.Settings = running.Parts, was, running.Machine.Settings
	o.Machine.AccessIP, o.Machine.PublicName = running.Machine.AccessIP, running.Machine.PublicName
	o.Cluster.Addons, o.Cluster.NFS, o.Machine.Taints = is.Addons, is.NFS, wanted.Machine.Taints
	o.Cluster.Network.Encryption = is.Network.Encryption
	o.Cluster.MetadataService, o.Machine.Firewall = is.MetadataService, wanted.Machine.Firewall
	o.Machine.SSHKeys, o.Machine.UserData = wanted.Machine.SSHKeys, wanted.Machine.UserData
	o.Cluster.Metrics, o.Machine.Disks = is.Metrics, wanted.Machine.Disks
	if (len(was.Registries) == 0) == (len(is.Registries) == 0) {
		o.Cluster.Registries = is.Registries
	}

	o.Secrets = manifests.SecretValues{}
	maps.Copy(o.Secrets, running.Secrets)
	maps.Copy(o.Secrets, wanted.Secrets)
	held := manifests.Cluster{Proxy: was.Proxy, APIServer: manifests.APIServer{Files: was.APIServer.Files}}
	if sameNames(was.APIServer.Certificates, is.APIServer.Certificates) {
		o.Cluster.APIServer.Certificates = is.APIServer.Certificates
	} else {
		held.APIServer.Certificates = was.APIServer.Certificates
	}
	maps.Copy(o.Secrets, manifests.Manifest{Cluster: held, Secrets: running.Secrets}.SecretsFor(true))
	o.Secrets = manifests.Manifest{Cluster: o.Cluster, Secrets: o.Secrets}.SecretsFor(true)
	return o
}
