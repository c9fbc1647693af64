package manifests

import (
	"cmp"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
)

// NFSStorage is the volumes that NFS servers hold.
type NFSStorage struct {
	// Directory is where the nfs machine keeps a folder for each volume. It defaults to /var/lib/kiln/exports.
	Directory string `json:"directory,omitempty"`
	// Clients are the subnets that may mount, in place of the addresses of the admitted Nodes.
	Clients []Subnet `json:"clients,omitempty"`
	// Volumes become PersistentVolumes of the class nfs, by name.
	Volumes map[string]NFSVolume `json:"volumes,omitempty"`
}

// NFSVolume is one export.
type NFSVolume struct {
	// Size is the capacity that claims are matched against. It is required, and NFS does not enforce it.
	Size Size `json:"size"`
	// AccessModes are Kubernetes' own, by default ReadWriteMany.
	AccessModes []string `json:"accessModes,omitempty"`
	// Options are those of exports(5). Unless they say otherwise an export is rw, sync and root_squash.
	Options []string `json:"options,omitempty"`
	// Server is the name or address of a server that is not Kiln's, and that already exports the volume.
	Server string `json:"server,omitempty"`
	// Path is the export's path on that server.
	Path string `json:"path,omitempty"`
}

// Exported names the volumes that the cluster's own machine serves.
func (n NFSStorage) Exported() []string {
	return slices.DeleteFunc(sortedKeys(n.Volumes), func(name string) bool { return n.Volumes[name].Server != "" })
}

func (n *NFSStorage) complete() {
	for name, v := range n.Volumes {
		if len(v.AccessModes) == 0 {
			v.AccessModes = []string{"ReadWriteMany"}
		}
		n.Volumes[name] = v
	}
	if len(n.Exported()) > 0 {
		n.Directory = cmp.Or(n.Directory, "/var/lib/kiln/exports")
	}
}

// exportOptions holds each option with its opposite.
var exportOptions = [][2]string{
	{"rw", "ro"}, {"sync", "async"}, {"root_squash", "no_root_squash"}, {"all_squash", "no_all_squash"},
	{"secure", "insecure"}, {"wdelay", "no_wdelay"}, {"subtree_check", "no_subtree_check"},
}

var anonymousID = regexp.MustCompile(`^anon[ug]id=(0|[1-9]\d{0,8})$`)

func (n NFSStorage) check(r *report, m Manifest, p keyPath) {
	for _, name := range sortedKeys(n.Volumes) {
		n.Volumes[name].check(r, name, p.key("volumes", name))
	}
	exports := len(n.Exported()) > 0
	if exports {
		r.checkDataPath(p.key("directory"), n.Directory)
	}
	switch servers := m.Count(NFS); {
	case !r.sound(p, pathOf("roles"), pathOf("nodes"), pathOf("image", "layers")):
	case !exports && (n.Directory != "" || len(n.Clients) > 0):
		r.failKey(p, "directory and clients have no effect, since the cluster exports no volume; remove them, or add a volume with no server")
	case exports && servers != 1:
		r.failKey(p.key("volumes"), "a volume with no server needs exactly one machine that runs nfs, and there are %d; add nfs to the runs of one, or write roles: {nfs: {count: 1}}", servers)
	case !exports && len(n.Volumes) > 0 && !slices.Contains(m.Image.Layers, "nfs"):
		r.failKey(p.key("volumes"), "needs the layer nfs, which the image lacks; add nfs to image.layers")
	}
}

func (v NFSVolume) check(r *report, name string, p keyPath) {
	if !r.sound(p) {
		return
	}
	if !isHostname(name) {
		r.failKey(p, "%s cannot name a volume; %s", quote(name), hostnameRule)
	}
	if v.Size == 0 {
		r.failKey(p, "has no size; add one, such as size: 10GiB")
	}
	checkList(r, p.key("accessModes"), v.AccessModes, func(p keyPath, mode string) {
		checkChoice(r, p, mode, "an access mode", "ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany", "ReadWriteOncePod")
		if mode == "ReadWriteOncePod" && len(v.AccessModes) > 1 {
			r.fail(p, "Kubernetes takes no other mode beside ReadWriteOncePod; keep one")
		}
	})
	checkList(r, p.key("options"), v.Options, func(p keyPath, option string) {
		i := slices.IndexFunc(exportOptions, func(pair [2]string) bool { return slices.Contains(pair[:], option) })
		if i < 0 && !anonymousID.MatchString(option) {
			r.fail(p, "%s is not an option that Kiln passes on; give one an item, such as ro, async, no_root_squash, all_squash, insecure or anonuid=1000", quote(option))
		} else if i >= 0 && option == exportOptions[i][1] && slices.Contains(v.Options, exportOptions[i][0]) {
			r.fail(p, "%s and %s exclude each other; keep one", option, exportOptions[i][0])
		}
	})
	ip, err := netip.ParseAddr(v.Server)
	switch {
	case v.Server == "" && v.Path == "":
	case v.Server == "" || v.Path == "":
		r.failKey(p, "server and path name another server's export together; give both, or neither for the cluster's own nfs machine")
	case len(v.Options) > 0:
		r.fail(p.key("options"), "have no effect, since Kiln does not export this volume; set them on its server")
	case !path.IsAbs(v.Path) || strings.ContainsFunc(v.Path, unprintable):
		r.fail(p.key("path"), "%s is not an export's path; begin it with /", quote(v.Path))
	case err != nil && !isDomain(strings.ToLower(v.Server)), ip.Zone() != "":
		r.fail(p.key("server"), "%s is not a host; write a DNS name or an IP address, with no port", quote(v.Server))
	}
}
