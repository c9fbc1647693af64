package manifests

import (
	"cmp"
	"path"
	"regexp"
	"slices"
)

// The built-in add-ons.
const (
	MetricsServer = "metrics-server"
	LocalVolumes  = "local-volumes"
	LoadBalancer  = "load-balancer"
	// NFSVolumes is in neither list of add-ons: cluster.nfs turns it on.
	NFSVolumes = "nfs-volumes"
)

var (
	// reservedAddons can name no folder. LoadBalancer can, since users had such folders before it was built in.
	reservedAddons = []string{LocalVolumes, MetricsServer}
	builtinAddons  = append([]string{LoadBalancer}, reservedAddons...)
)

// Addon turns an add-on on.
type Addon struct {
	// Path is for local-volumes: the folder on each node that holds the volumes. It defaults to /var/lib/kiln/volumes.
	Path string `json:"path,omitempty"`
	// Default is for local-volumes: it makes the class local serve claims that name no class.
	Default bool `json:"default,omitempty"`
	// Addresses is for load-balancer: free addresses of the machines' network, which it gives to Services. Each item is one address, FIRST-LAST or a CIDR.
	Addresses []AddressRange `json:"addresses,omitempty"`
}

// AddonObjects are the Kubernetes objects of one add-on.
type AddonObjects struct {
	// Namespace is that of the objects that need one and name none.
	Namespace string `json:"namespace"`
	// Plain are written by the user, and Chart are rendered from a chart, hooks included.
	Plain []Object `json:"plain,omitempty"`
	Chart []Object `json:"chart,omitempty"`
}

// AddonFolders returns the user's own add-ons, by name, each as the manifest spells its path.
func (img Image) AddonFolders() map[string]string {
	folders := map[string]string{}
	for _, item := range img.Addons {
		if KindOfLayer(item) == LayerFolder {
			folders[path.Base(item)] = item
		}
	}
	return folders
}

// KeepObjects returns the manifest with the objects of just the user's add-ons
// that are on: its own, or else the earlier ones. It fails if one has neither.
func (m Manifest) KeepObjects(earlier map[string]AddonObjects) (Manifest, error) {
	known := overlay(earlier, m.Objects)
	m.Objects = nil
	for _, name := range sortedKeys(m.Cluster.Addons) {
		if name == LoadBalancer && m.Cluster.HasLoadBalancer() {
			continue
		} else if objects, ok := known[name]; ok {
			m.Objects = overlay(m.Objects, map[string]AddonObjects{name: objects})
		} else if !slices.Contains(reservedAddons, name) {
			return m, Inputf("the objects of the add-on %s are not at hand; put its folder, as kiln lock left it, where kiln serve and kiln apply run", name)
		}
	}
	return m, nil
}

// addonName leaves room for what charts append, as Helm's limit on a release's name does.
var addonName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,51}[a-z0-9])?$`)

const maxAddons = 100

func (img Image) checkAddons(r *report, p keyPath) {
	if len(img.Addons) > maxAddons {
		r.fail(p, "has more than %d add-ons; put several into one folder", maxAddons)
	}
	named := map[string]string{}
	checkList(r, p, img.Addons, func(p keyPath, item string) {
		name := path.Base(item)
		switch folder := KindOfLayer(item) == LayerFolder; {
		case item == NFSVolumes:
			r.fail(p, "NFS volumes need no add-on; add nfs to image.layers, and list them in cluster.nfs.volumes")
		case !folder && !slices.Contains(builtinAddons, item):
			r.fail(p, "%s is not a built-in add-on; use %s, or begin a folder's path with ./", quote(item), either(builtinAddons))
		case folder && (name == NFSVolumes || slices.Contains(reservedAddons, name)):
			r.fail(p, "an add-on is named after its folder, and %s is a built-in one's name; rename the folder", name)
		case !addonName.MatchString(name):
			r.fail(p, "an add-on is named after its folder, and %s cannot name one; use at most 53 lower-case letters, digits and dashes", quote(name))
		case cmp.Or(named[name], item) != item:
			r.fail(p, "an add-on is named after its folder, and %s has the name %s too; rename one", quote(named[name]), name)
		}
		named[name] = item
	})
}

func (c Cluster) checkAddons(r *report, img Image) {
	var baked []string
	for _, item := range img.Addons {
		baked = append(baked, path.Base(item))
	}
	for _, name := range sortedKeys(c.Addons) {
		p, addon := pathOf("cluster", "addons", name), c.Addons[name]
		switch {
		case !r.sound(pathOf("image", "addons")):
		case name == NFSVolumes:
			r.failKey(p, "NFS volumes need no add-on; list them in cluster.nfs.volumes")
		case slices.Contains(baked, name):
			if name == LocalVolumes {
				r.checkDataPath(p.key("path"), addon.Path)
			} else if addon.Path != "" || addon.Default {
				r.failKey(p, "path and default are for %s; remove them", LocalVolumes)
			}
			if len(addon.Addresses) > 0 && (name != LoadBalancer || !slices.Contains(img.Addons, name)) {
				r.failKey(p.key("addresses"), "is for the built-in add-on %s; remove it", LoadBalancer)
			}
		case slices.Contains(builtinAddons, name):
			r.failKey(p, "the image lacks this add-on; add %s to image.addons", name)
		case closest(name, baked) != "":
			r.failKey(p, "the image lacks this add-on; %s", suggest(name, baked))
		default:
			r.failKey(p, "the image lacks this add-on; add the path of a folder named %s to image.addons", quote(name))
		}
	}
}

var dataPath = regexp.MustCompile(`^/(var|opt|srv|mnt|home)(/\w[\w.+-]{0,63}){1,12}$`)

func (r *report) checkDataPath(p keyPath, text string) {
	if !dataPath.MatchString(text) {
		r.fail(p, "%s cannot hold volumes; name a folder below /var, /opt, /srv, /mnt or /home, in letters, digits and . _ + -, with no slash at the end", quote(text))
	}
}

func (c *Cluster) completeAddons() {
	if local, on := c.Addons[LocalVolumes]; on {
		local.Path = cmp.Or(local.Path, "/var/lib/kiln/volumes")
		c.Addons[LocalVolumes] = local
	}
	c.completeLoadBalancer()
	c.NFS.complete()
}
