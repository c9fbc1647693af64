//go:build cluster

package rootfs

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

var keep = flag.String("keep", "", "a folder, open to all users, that keeps mmdebstrap's installations for the next run")

// firstID is the host's id for root in the user namespace, which keeps the packages' scripts from the host's kernel.
const firstID = 1 << 20

// installed has mmdebstrap install the packages, and returns what it made.
func installed(t *testing.T, mirror debian.Mirror, packages []string) *tree.Tree {
	need.Root(t)
	if mirror.Dated {
		need.Missing(t, "apt knows no Debian mirror here; set KILN_DEBIAN_MIRROR")
	}
	home := *keep
	if home == "" {
		home = must.Get(os.MkdirTemp("", "kiln-installed-"))
		t.Cleanup(func() { _ = os.RemoveAll(home) })
	}
	include := strings.Join(packages, ",")
	root := filepath.Join(home, fmt.Sprintf("%.6x", sha256.Sum256([]byte(include))))
	if _, err := os.Stat(root); err != nil {
		fixture.Must(t, os.RemoveAll(root+".new"))
		fixture.Must(t, os.Chown(home, firstID, firstID))
		source := func(url, suite string) string {
			return "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] " + url + " " + suite + " main non-free-firmware"
		}
		cmd := exec.CommandContext(t.Context(), need.Tool(t, "mmdebstrap"), "--mode=root", "--variant=essential", "--include="+include,
			"--skip=chroot/mount/sys", "--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/locale/*",
			fmt.Sprintf(`--aptopt=Acquire::Check-Valid-Until "%t"`, !mirror.AllowExpired), debian.Codename, root+".new",
			source(mirror.Main, debian.Codename), source(mirror.Main, debian.Codename+"-updates"), source(mirror.Security, debian.Codename+"-security"))
		ids := []syscall.SysProcIDMap{{HostID: firstID, Size: 1 << 16}}
		cmd.Dir, cmd.Env = "/", append(cmd.Environ(), "TMPDIR=/tmp", "HOME=/")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
			UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true, Credential: &syscall.Credential{},
		}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("mmdebstrap: %v\n%s", err, out[max(0, len(out)-6000):])
		}
		fixture.Must(t, os.Rename(root+".new", root))
	}
	made := tree.New()
	fixture.Must(t, filepath.WalkDir(root, func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == root {
			return err
		}
		stat := must.Get(d.Info()).Sys().(*syscall.Stat_t)
		e := tree.Entry{Path: strings.TrimPrefix(name, root), Mode: stat.Mode & 0o7777, UID: stat.Uid - firstID, GID: stat.Gid - firstID}
		switch {
		case d.IsDir():
			e.Kind = tree.Dir
		case d.Type() == fs.ModeSymlink:
			e.Kind, e.Target = tree.Symlink, must.Get(os.Readlink(name))
		case d.Type().IsRegular() && (strings.HasPrefix(e.Path, "/etc/") || path.Dir(e.Path) == "/var/lib/dpkg/alternatives"):
			e.Content = tree.Bytes(must.Get(os.ReadFile(name)))
		}
		return made.Add(e)
	}))
	return made
}

// facts are what an installation has come to, each under a name that ends in what a warning would call it.
type facts map[string]string

// factsOf reads a root by itself. ours says whether a path is of one of the packages in question.
func factsOf(root *tree.Tree, ours func(string) bool) facts {
	f, users, groups := facts{}, map[uint32]string{}, map[uint32]string{}
	id := func(text string) uint32 { return uint32(must.Get(strconv.Atoi(text))) }
	for line := range strings.Lines(must.Get(readText(root, "/etc/group"))) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		groups[id(fields[2])], f["group "+fields[0]] = fields[0], "exists"
		for member := range strings.FieldsFuncSeq(fields[3], func(r rune) bool { return r == ',' }) {
			f["in the group "+fields[0]+" "+member] = "yes"
		}
	}
	for line := range strings.Lines(must.Get(readText(root, "/etc/passwd"))) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		users[id(fields[2])], f["user "+fields[0]] = fields[0], fmt.Sprint(groups[id(fields[3])], " ", path.Clean(fields[5]), " ", fields[6])
	}
	for _, e := range slices.Concat(root.Under("/etc/systemd/system"), root.Under("/etc/systemd/user")) {
		if unit, ok := root.Follow(e.Path); e.Kind == tree.Symlink && ok && ours(unit.Path) {
			f["unit link in "+path.Dir(e.Path)+" "+path.Base(e.Path)] = unit.Path
		}
	}
	for _, e := range root.Entries() {
		name, isAlternative := strings.CutPrefix(e.Target, "/etc/alternatives/")
		if to, ok := root.Follow(e.Path); isAlternative && ok && ours(to.Path) && !strings.HasPrefix(e.Path, "/usr/share/man/") && !strings.HasPrefix(e.Path, docFolder) {
			f["alternative at "+e.Path+" "+name] = to.Path
		}
		if e.Kind != tree.Symlink {
			f["mode and owner of "+e.Path] = fmt.Sprintf("%o %s:%s", e.Mode, users[e.UID], groups[e.GID])
		}
	}
	return f
}

// baked are packages that companies put on nodes.
var baked = []string{
	`tcpdump chrony prometheus-node-exporter auditd multipath-tools open-iscsi nfs-common lvm2 mdadm rsyslog logrotate cron sysstat
	fail2ban snmpd lldpd smartmontools irqbalance vim gawk zabbix-agent nagios-nrpe-server unbound sssd at`,
	`postfix nginx collectd-core monit munin-node ceph-common glusterfs-client tuned rasdaemon ipmitool nvme-cli haveged dnsmasq
	bird2 frr wireguard-tools strongswan-starter nslcd autofs atop acct nano ncat zsh ufw`,
}

var only = flag.String("packages", "", "packages to compare in place of the usual ones, with spaces between them")

// TestPackagesAreAsInstalled compares accounts, enabled units, alternatives, owners, modes and the files in /etc.
func TestPackagesAreAsInstalled(t *testing.T) {
	sets := baked
	if *only != "" {
		sets = []string{*only}
	}
	for _, set := range sets {
		names := strings.Fields(set)
		t.Run(names[0], func(t *testing.T) { compareWithInstalled(t, names) })
	}
}

func compareWithInstalled(t *testing.T, names []string) {
	archive, image := machinesArchive(t, runtime.GOARCH), manifests.Image{Packages: names}
	set := must.Get(layers.Load(image, layers.Options{}))
	packages := must.Get(archive.Unpack(t.Context(), must.Get(archive.Resolve(t.Context(), nil, Request(set, image, archive.Arch)))))
	in := Input{Cache: archive.Download.Cache, Image: image, Arch: archive.Arch, Layers: set, Packages: packages}
	in.Accounts = must.Get(PinAccounts(in, nil))
	root := must.Get(Build(t.Context(), in))
	warnings := strings.Join(root.Warnings, "\n")
	t.Logf("%d warnings:\n%s", len(root.Warnings), warnings)

	debs := newInstallation(nil, in)
	ours := func(name string) bool {
		e, _ := root.Tree.Get(name)
		owner := strings.TrimPrefix(e.Origin, "package ")
		return debs.listed[owner] || slices.Contains(names, owner)
	}
	reference := installed(t, archive.Mirror, append([]string{"dbus", "systemd-sysv"}, names...))
	got, want := factsOf(root.Tree, ours), factsOf(reference, ours)
	counts, standard := map[string]int{}, map[string]bool{}
	for _, l := range must.Get(layers.Load(manifests.Image{}, layers.Options{})) {
		for _, u := range l.Users {
			standard[u.Name] = true
		}
		for name := range l.Groups {
			standard[name] = true
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(keys(got), keys(want))))) {
		kind, subject := strings.Fields(name)[0], name[strings.LastIndex(name, " ")+1:]
		switch {
		case kind == "mode" && (!ours(subject) || want[name] == "" || got[name] == ""):
			if got[name] == "" && strings.HasPrefix(subject, "/etc/") && !ofDebiansOwnTools.MatchString(subject) && !strings.Contains(warnings, subject) {
				t.Logf("only Debian has %s", subject)
			}
		case (kind == "user" || kind == "group" || kind == "in") && standard[subject] && (want[name] == "" || kind == "user"):
			// Every image has it, with no home.
		case kind == "alternative" && got[name] == "" && outranked(root.Tree, reference, subject):
		case got[name] == want[name]:
			counts[kind]++
		case strings.Contains(warnings, subject):
			t.Logf("%s: %q, and on Debian %q, as a warning says", name, got[name], want[name])
		default:
			t.Errorf("%s: %q, but on Debian %q", name, got[name], want[name])
		}
	}
	if t.Logf("alike: %v", counts); counts["user"] == 0 || counts["mode"] == 0 {
		t.Error("nothing was compared")
	}
}

// outranked is true where an alternative leads to a program that only Kiln's image has.
func outranked(built, reference *tree.Tree, name string) bool {
	chosen, linked := built.Follow("/etc/alternatives/" + name)
	_, there := reference.Get(chosen.Path)
	return linked && !there
}

var ofDebiansOwnTools = regexp.MustCompile(`^/etc/(alternatives|apt|dpkg|rc.\.d|init\.d|cron\.|logrotate\.d|\.|.*-$|systemd/(system|user)/)`)
