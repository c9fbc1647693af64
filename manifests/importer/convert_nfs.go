package importer

import (
	"cmp"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

var (
	exportEntry = regexp.MustCompile(`^\s*([^\s()]*)\(([^()]*)\)\s*$`)
	decimalSize = regexp.MustCompile(`[MGT]$`)
	// writable matches the folders in which a node can keep an export.
	writable = regexp.MustCompile(`^/(var|opt|srv|mnt|home)/`)
)

// volume makes one NFS volume of all of OpenShift's variables SERVICE_storage_*, whichever of them it is given.
func (u use) volume(any) any {
	service, _, _ := strings.Cut(u.def.Name, "_storage_")
	given := map[string]any{}
	for _, field := range []string{"kind", "host", "nfs_directory", "nfs_options", "volume_name", "volume_size", "access_modes"} {
		if name := service + "_storage_" + field; u.host.lookup(name) != nil {
			given[field] = u.host.value(name)
		}
	}
	switch {
	case u.unresolved(given, "cluster.nfs"):
		return nil
	case vars.Empty(given["kind"]):
		u.variable.settle(NotNeeded, "has an effect only with "+service+"_storage_kind")
		return nil
	case given["kind"] != "nfs":
		u.lose("<storage>")
		return nil
	}
	name, size, modes := strings.TrimPrefix(strings.TrimPrefix(service, "openshift_"), "hosted_"), "10Gi", []string{"ReadWriteOnce"}
	if name == "registry" {
		size, modes = "5Gi", []string{"ReadWriteMany"}
	}
	if listed := words(given["access_modes"]); len(listed) > 0 {
		modes = listed
	}
	name = cmp.Or(word(given["volume_name"]), name)
	volume := map[string]any{"size": decimalSize.ReplaceAllString(cmp.Or(word(given["volume_size"]), size), "${0}i"), "accessModes": vars.List(modes)}
	nfs := map[string]any{"volumes": map[string]any{notInName.ReplaceAllString(strings.ToLower(name), "-"): volume}}

	server, directory := strings.ToLower(word(given["host"])), path.Clean(cmp.Or(word(given["nfs_directory"]), "/exports"))
	if server == "" || slices.ContainsFunc(u.run.playing(manifests.NFS), func(h *host) bool { return h.name == server || h.dialled == server }) {
		u.export(nfs, volume, directory, word(given["nfs_options"]))
	} else {
		volume["server"], volume["path"] = server, path.Join(directory, name)
		u.run.fix("image.layers", []any{"nfs"})
	}
	u.run.change("Each NFS volume becomes a PersistentVolume of the class nfs. The OpenShift service that claimed it is not installed.")
	return nfs
}

// export adds what only a volume of the cluster's own server has.
func (u use) export(nfs, volume map[string]any, directory, options string) {
	switch other := u.run.cluster["cluster\x00nfs\x00directory"]; {
	case !writable.MatchString(directory):
		u.run.change("NFS exports cannot be in " + directory + ", since a node's root is read-only. See cluster.nfs.directory in kiln config for their place.")
	case other != nil && other.value != directory:
		u.lose("all exports share one directory, and the one at %s is used; see cluster.nfs.directory", other.at)
	default:
		nfs["directory"] = directory
	}
	if options == "" {
		return
	}
	entry := exportEntry.FindStringSubmatch(options)
	if entry == nil {
		u.lose("the export's options are not one CLIENTS(OPTIONS); give them as options and clients in cluster.nfs")
		return
	}
	if listed := words(entry[2]); len(listed) > 0 {
		volume["options"] = vars.List(listed)
	}
	// With no list of clients, Kiln exports to the cluster's nodes.
	if _, err := netip.ParsePrefix(entry[1]); err == nil {
		nfs["clients"] = []any{entry[1]}
	}
}
