package manifests

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// eachPlace visits the per-node settings wherever they are written.
func (m Manifest) eachPlace(visit func(Settings, keyPath)) {
	visit(m.Cluster.Node, pathOf("cluster", "node"))
	for _, name := range sortedKeys(m.Roles) {
		visit(m.Roles[name].Settings, pathOf("roles", name))
	}
	for _, name := range sortedKeys(m.Nodes) {
		visit(m.Nodes[name].Settings, pathOf("nodes", name))
	}
}

// checkNodeSettings holds the per-node settings against the image and the cluster.
func (m Manifest) checkNodeSettings(r *report) {
	checkList(r, pathOf("image", "withoutDefaults"), m.Image.WithoutDefaults, func(p keyPath, name string) {
		checkChoice(r, p, name, "a set of defaults", "modules", "sysctl")
	})
	m.eachPlace(func(s Settings, p keyPath) {
		s.Containerd.check(r, m, p.key("containerd"))
		s.IPFrom.check(r, m.Cluster.Network, p.key("ipFrom"))
		s.Network.check(r, m.Cluster.Network, p.key("network"))
		s.Firewall.check(r, p.key("firewall"))
		s.Kubelet.check(r, m.Cluster.Network, p.key("kubelet"))
		s.Kubeadm.checkPatches(r, p.key("kubeadm", "patches"))
	})
}

var socketPath = regexp.MustCompile(`^(/var)?/run(/\w[\w.-]*)+$`)

func (c Containerd) check(r *report, m Manifest, p keyPath) {
	if c.SandboxImage != "" {
		r.checkReference(p.key("sandboxImage"), c.SandboxImage)
	}
	// containerd appends .ttrpc, and a socket's path has 107 bytes.
	if c.Socket != "" && (!socketPath.MatchString(c.Socket) || len(c.Socket) > 100) {
		r.fail(p.key("socket"), "%s cannot be containerd's socket; write a path of at most 100 characters below /run, without unix://", quote(c.Socket))
	}
	c.checkClashes(r, m, p.key("config"))
	if c.CgroupDriver != "" {
		checkChoice(r, p.key("cgroupDriver"), c.CgroupDriver, "a cgroup driver", "systemd", "cgroupfs")
	}
	if name := c.DefaultRuntime; name != "" && r.sound(pathOf("image", "layers")) && (!dnsLabel.MatchString(name) || !m.mayHaveRuntime(name, c)) {
		r.fail(p.key("defaultRuntime"), "the image has no runtime %s; use runc, or add the runtime's layer to image.layers", quote(name))
	}
}

// checkClashes refuses the older keys with which containerd will not start beside the newer ones that Kiln sets.
func (c Containerd) checkClashes(r *report, m Manifest, p keyPath) {
	for _, clash := range []struct{ plugin, table, older, newer, remedy string }{
		{"io.containerd.cri.v1.images", "registry", "mirrors", "config_path", "use cluster.registries"},
		{"io.containerd.cri.v1.runtime", "cni", "bin_dir", "bin_dirs", "give a list as bin_dirs"},
	} {
		tableOf := func(c Object) Object { return asObject(asObject(asObject(c["plugins"])[clash.plugin])[clash.table]) }
		if slices.Contains([]string{"", "null", "{}", `""`}, string(tableOf(c.Config)[clash.older])) {
			continue
		}
		var replaced bool
		m.eachPlace(func(s Settings, _ keyPath) { replaced = replaced || tableOf(s.Containerd.Config)[clash.newer] != nil })
		if !replaced {
			r.failKey(p.key("plugins", clash.plugin, clash.table, clash.older), "containerd refuses this beside %s, which Kiln sets; %s", clash.newer, clash.remedy)
		}
	}
}

// mayHaveRuntime is true too where only the built image could tell.
func (m Manifest) mayHaveRuntime(name string, c Containerd) bool {
	brings := func(layer string) bool { return layer == name || KindOfLayer(layer) != LayerBuiltin }
	declares := func(f File) bool { return strings.HasSuffix(f.Path, "/runtimes/"+name+".toml") }
	return name == "runc" || slices.ContainsFunc(m.Image.Layers, brings) || slices.ContainsFunc(m.Image.Files, declares) ||
		bytes.Contains(mustJSON(m.Cluster.Node.Containerd.Config.Merge(c.Config)), mustJSON(name))
}

var (
	quantity      = regexp.MustCompile(`^"\d+(\.\d+)?([kMGT]|[KMGT]i)?"$`)
	reservedLabel = regexp.MustCompile(`^(.*\.)?(kubernetes|k8s)\.io/`)
	// kubeletsLabel matches those of the reserved that a kubelet may set.
	kubeletsLabel = regexp.MustCompile(`^((.*\.)?(kubelet|node)\.kubernetes\.io/.*|kubernetes\.io/(hostname|os|arch)|` +
		`beta\.kubernetes\.io/(os|arch|instance-type)|(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region))$`)
)

// check looks only at the settings that people most often get wrong.
func (k Kubelet) check(r *report, n Network, p keyPath) {
	for p, text := range map[keyPath]string{p.key("config", "maxPods"): string(k.Config["maxPods"]), p.key("args", "max-pods"): k.Args["max-pods"]} {
		switch pods, err := strconv.Atoi(text); {
		case text == "" || text == "null":
		case err != nil || pods < 1:
			r.fail(p, "%s is not a number of pods; write it in plain digits, without quotes", text)
		// Other pod networks may hand out addresses in their own way.
		case n.Plugin == PluginBuiltin && r.sound(prefixPath) && pods > n.PodsPerNode():
			r.fail(p, "%d pods do not fit a node's /%d, which has addresses for %d; lower it, or lower cluster.network.nodePrefix", pods, n.NodePrefix, n.PodsPerNode())
		}
	}
	for label := range strings.SplitSeq(k.Args["node-labels"], ",") {
		if key, _, _ := strings.Cut(label, "="); reservedLabel.MatchString(key) && !kubeletsLabel.MatchString(key) {
			r.fail(p.key("args", "node-labels"), "the kubelet would exit, since it may not give itself %s; put that in labels", quote(key))
		}
	}
	if size, ok := k.Config["containerLogMaxSize"]; ok && string(size) != "null" && !quantity.Match(size) {
		r.fail(p.key("config", "containerLogMaxSize"), "%s is not a size that the kubelet reads; write it like 50Mi", size)
	}
	if files, ok := k.Config["containerLogMaxFiles"]; ok && string(files) != "null" {
		if count, _ := strconv.Atoi(string(files)); count < 2 {
			r.fail(p.key("config", "containerLogMaxFiles"), "the kubelet refuses %s; write 2 or more, without quotes", files)
		}
	}
}

func (k Kubeadm) checkPatches(r *report, p keyPath) {
	for _, name := range sortedKeys(k.Patches) {
		patch, p := k.Patches[name], p.key(name)
		if !dnsLabel.MatchString(name) {
			r.failKey(p, "%s cannot name a patch; use lower-case letters, digits and dashes", quote(name))
		}
		checkChoice(r, p.key("target"), patch.Target, "a target of kubeadm's patches",
			"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubeletconfiguration", "corednsdeployment")
		if min(len(patch.Strategic), 1)+min(len(patch.Merge), 1)+min(len(patch.JSON), 1) != 1 && r.sound(p) {
			r.fail(p, "takes exactly one of strategic, merge and json; give the patch under its kind")
		}
		for i, operation := range patch.JSON {
			checkChoice(r, p.key("json").index(i).key("op"), strings.Trim(string(operation["op"]), `"`), "an operation of a JSON patch",
				"add", "remove", "replace", "move", "copy", "test")
		}
	}
}
