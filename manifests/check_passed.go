package manifests

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kiln/kiln/manifests/internal/known"
)

// Mistake is a setting that another program would refuse or misread.
type Mistake struct {
	// Text gives the key, the cause and the remedy.
	Text string
	// OfRelease is true if another release of the program may take the setting.
	OfRelease bool
}

// Mistakes lists what validation refuses in a new manifest, and tolerates in one that is in use.
func (m Manifest) Mistakes() (all []Mistake) {
	r := newReport("")
	m.checkPassedOn(r)
	for _, p := range r.problems {
		all = append(all, Mistake{p.Path + ": " + p.Message, r.ofRelease[p.Path]})
	}
	return all
}

// checkPassedOn checks what Kiln hands to other programs as it was written.
func (m Manifest) checkPassedOn(r *report) {
	c, p := m.Cluster, pathOf("cluster")
	k := newUpstream(r, "Kubernetes", m.Image.Kubernetes, m.Image.Components["kubernetes"], known.Kubernetes)
	// Under an emulated version, a gate is locked only if it was in that version.
	k.emulated = c.APIServer.Args["emulated-version"]+c.ControllerManager.Args["emulated-version"]+c.Scheduler.Args["emulated-version"] != ""
	for _, name := range sortedKeys(c.FeatureGates) {
		k.checkGate(name, c.FeatureGates[name], p.key("featureGates", name))
	}
	k.checkFlags("kube-apiserver", c.APIServer.Args, p.key("apiServer", "args"))
	k.checkFlags("kube-controller-manager", c.ControllerManager.Args, p.key("controllerManager", "args"))
	k.checkFlags("kube-scheduler", c.Scheduler.Args, p.key("scheduler", "args"))
	config{upstream: k, program: "kube-proxy"}.checkFields(c.KubeProxy.Config, "", p.key("kubeProxy", "config"))

	etcd := newUpstream(r, "etcd", m.Image.etcdVersion(), m.Image.Components["etcd"], known.Etcd)
	// On machines of its own, etcd gets its flags as environment variables.
	etcd.dashesOnly = len(c.Etcd.Args) > 0 && m.StackedEtcd()
	etcd.checkFlags("etcd", c.Etcd.Args, p.key("etcd", "args"))

	m.eachPlace(func(s Settings, p keyPath) {
		k.checkFlags("kubelet", s.Kubelet.Args, p.key("kubelet", "args"))
		config{upstream: k, program: "kubelet"}.checkFields(s.Kubelet.Config, "", p.key("kubelet", "config"))
		for _, name := range sortedKeys(s.Kubeadm.Patches) {
			if patch, p := s.Kubeadm.Patches[name], p.key("kubeadm", "patches", name); patch.Target == "kubeletconfiguration" {
				config{upstream: k, program: "kubelet"}.checkFields(patch.Merge, "", p.key("merge"))
				config{upstream: k, program: "kubelet", strategic: true}.checkFields(patch.Strategic, "", p.key("strategic"))
			}
		}
		s.UserData.Ignition.checkIgnitionModes(r, p.key("userData", "ignition"))
	})
}

// etcdVersion is the manifest's own, or else the minor version of the builder's default.
func (img Image) etcdVersion() string {
	byDefault := "3.7"
	if slices.Contains([]string{"1.34", "1.35", "1.36"}, known.Minor(img.Kubernetes)) {
		byDefault = "3.6"
	}
	return cmp.Or(img.Components["etcd"].Version, byDefault)
}

// upstream checks settings against one release of Kubernetes or etcd.
type upstream struct {
	r *report
	// title is such as Kubernetes 1.37.
	title string
	// table reads the release's table when it is first needed.
	table func() known.Table
	// replaced is true of the user's own build, of which the table may be wrong in any way.
	replaced             bool
	emulated, dashesOnly bool
}

func newUpstream(r *report, project, release string, own Replacement, read func(string) known.Table) upstream {
	return upstream{
		r: r, title: project + " " + known.Minor(release),
		table:    sync.OnceValue(func() known.Table { return read(release) }),
		replaced: own.Artifact != (Artifact{}) || len(own.Arch) > 0,
	}
}

// skips is true where the version or the setting has had its message.
func (u upstream) skips(p keyPath) bool {
	return u.table().Release == "" || u.r.full() || len(u.r.warnings) >= maxProblems || u.r.isRefused(p)
}

// refuse only warns where the program may know better than the table. No patch release mends a lasting mistake.
func (u upstream) refuse(at Position, p keyPath, lasting bool, format string, args ...any) {
	switch message := fmt.Sprintf(format, args...); {
	case u.replaced:
		u.r.warn(at, p, "%s (your own build may differ, so it is passed on)", message)
	case u.table().Outdated && !lasting:
		u.r.warn(at, p, "%s (Kiln knows releases up to %s, so it is passed on)", message, u.table().Release)
	default:
		u.r.failAt(at, p, "%s", message)
		u.r.ofRelease[p.String()] = !lasting
	}
}

// unknown reports a name that is not among its siblings, all of which begin with prefix. Advice, if any, beats a guess.
func (u upstream) unknown(p keyPath, what, section, prefix, name, advice string) {
	if !u.r.sound(p) {
		return
	}
	var siblings []string
	for _, other := range u.table().Names(section) {
		if rest, ok := strings.CutPrefix(other, prefix); ok && !strings.Contains(rest, ".") {
			siblings = append(siblings, rest)
		}
	}
	meant, others := closest(name, siblings), u.table().Elsewhere(section, prefix+name)
	misspelt := meant != "" && fold(meant) == fold(name)
	remedy := "remove it"
	switch {
	case len(others) > 0 && others[0] > known.Minor(u.table().Release):
		remedy = "it comes with " + others[0] + ", so remove it or upgrade"
	case len(others) > 0:
		remedy = "it was last in " + others[len(others)-1] + ", so remove it"
		if newer := strings.TrimPrefix(name, "experimental-"); slices.Contains(siblings, newer) {
			remedy += " and use " + newer
		}
	case advice != "" && !misspelt:
		remedy = advice
	case meant != "", len(siblings) <= 12:
		remedy = suggest(name, siblings)
	}
	u.refuse(u.r.nearest(p).key, p, misspelt, "%s in %s; %s", what, u.title, remedy)
}

func (u upstream) checkGate(name string, on bool, p keyPath) {
	if u.skips(p) {
		return
	}
	switch locked, ok := u.table().Kind("gates", name); {
	case !ok:
		u.unknown(p, "there is no such feature gate", "gates", "", name, "")
	case locked != "" && locked != strconv.FormatBool(on) && !u.emulated:
		u.refuse(u.r.nearest(p).value, p, false, "%s has locked this gate to %s, and its programs would not start; remove it", u.title, locked)
	}
}

// argsOf says where each program's flags are written.
var argsOf = map[string]string{
	"kube-apiserver": "cluster.apiServer.args", "kube-controller-manager": "cluster.controllerManager.args",
	"kube-scheduler": "cluster.scheduler.args", "kubelet": "kubelet.args",
}

func (u upstream) checkFlags(program string, args map[string]string, p keyPath) {
	for _, name := range sortedKeys(args) {
		spelt := name
		if !u.dashesOnly {
			spelt = strings.ReplaceAll(name, "_", "-")
		}
		if _, ok := u.table().Kind(program+" flags", spelt); !ok && !u.skips(p.key(name)) {
			u.unknown(p.key(name), program+" has no such flag", program+" flags", "", spelt, u.homeOfFlag(program, spelt))
		}
	}
}

func (u upstream) homeOfFlag(program, name string) string {
	for _, key := range u.table().Names(program + " config") {
		if fold(key) == fold(name) {
			return fmt.Sprintf("set %s in %s.config", key, program)
		}
	}
	homes := slices.DeleteFunc(sortedKeys(argsOf), func(other string) bool {
		_, has := u.table().Kind(other+" flags", name)
		return !has
	})
	if len(homes) != 1 {
		return ""
	}
	return fmt.Sprintf("%s has it, in %s", homes[0], argsOf[homes[0]])
}
