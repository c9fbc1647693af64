package rootfs

import (
	"maps"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// agent is a listed package, beside one of a built-in layer.
func agent(own ...layers.Layer) Input {
	const wants = "[Install]\nWantedBy=multi-user.target\n"
	return Input{
		Image: manifests.Image{Packages: []string{"agent"}},
		Layers: append(layers.Set{{
			Name: "base", BuiltIn: true, Packages: []string{"a-mawk"}, Covers: []string{"a*"}, Drop: []string{"/etc/cron.*"},
			Links: strs{"/usr/bin/awk": "mawk", "/usr/bin/nc": "mawk"},
		}}, own...),
		Packages: []debian.Unpacked{
			scripted(pkg("a-mawk", strs{"/usr/bin/mawk": "", "/etc/cron.d/mawk": ""}), `deb-systemd-helper enable mawk.service
				update-alternatives --install /usr/bin/awk awk /usr/bin/mawk 5; update-alternatives --install /usr/bin/nc nc /usr/bin/mawk 50`),
			scripted(pkg("agent", strs{
				"/usr/bin/agent": "", "/etc/cron.d/agent": "job", "/var/lib/agent": "/", "/usr/lib/sysusers.d/agent.conf": "g spool -\n",
				"/usr/lib/systemd/system/agent.service": wants, "/usr/lib/systemd/system/mawk.service": wants,
			}), `systemd-sysusers agent.conf; addgroup --system agents; adduser --system --ingroup agents agent; chown agent:spool /var/lib/agent; deb-systemd-helper enable agent.service
				update-alternatives --install /usr/bin/awk awk /usr/bin/agent 10; update-alternatives --install /usr/bin/nc nc /usr/bin/agent 10
				echo default >/etc/agent.conf; /usr/bin/perl /usr/lib/setup`),
		},
	}
}

const agentWanted = localUnits + "/multi-user.target.wants/agent.service"

func TestAListedPackageIsInstalled(t *testing.T) {
	root := mustBuild(t, agent())
	expect(t, root.Tree, strs{
		agentWanted: "->/usr/lib/systemd/system/agent.service", localUnits + "/multi-user.target.wants/mawk.service": "absent",
		"/etc/alternatives/awk": "->/usr/bin/agent", "/etc/alternatives/nc": "->/usr/bin/mawk", "/usr/bin/awk": "->/etc/alternatives/awk",
		"/etc/cron.d/agent": "job", "/etc/cron.d/mawk": "absent", "/etc/agent.conf": "default\n",
		"/usr/lib/sysusers.d/agent.conf":         "g spool 949\n",
		"/usr/lib/sysusers.d/kiln-layers.conf":   "g agents 948\nu agent 947:agents - /nonexistent /usr/sbin/nologin\n",
		"/usr/lib/tmpfiles.d/kiln-packages.conf": "z /var/lib/agent 0755 agent spool\n",
	})
	if len(root.Warnings) != 1 || !strings.Contains(root.Warnings[0], "of agent, Kiln has left out: `/usr/bin/perl /usr/lib/setup`.") {
		t.Errorf("warnings: %q", root.Warnings)
	}
}

func TestALayerHasTheLastWord(t *testing.T) {
	root := mustBuild(t, agent(layer("mine", strs{"/etc/agent.conf": "mine"}, layers.Layer{
		Completes: []string{"agent"}, Mask: []string{"agent.service"}, Replaces: []string{"base"}, Links: strs{"/usr/bin/awk": "mine"},
		Users: []layers.User{{Name: "agent", ID: 700}}, Drop: []string{"/etc/cron.d"},
	})))
	expect(t, root.Tree, strs{agentWanted: "absent", "/etc/agent.conf": "mine", "/usr/bin/awk": "->mine", "/etc/cron.d": "absent"})
	if e, _ := root.Tree.Get("/var/lib/agent"); e.UID != 700 || root.Warnings != nil {
		t.Errorf("%+v, warnings %q", e, root.Warnings)
	}
	root = mustBuild(t, agent(layers.Layer{Name: "mine", Covers: []string{"age*"}}))
	expect(t, root.Tree, strs{agentWanted: "absent", "/etc/agent.conf": "absent"})
}

func TestAccountsArePinned(t *testing.T) {
	in := complete(t, agent())
	for _, c := range []struct {
		pinned  map[string]uint32
		earlier []lock.Package
		want    map[string]uint32
	}{
		{nil, nil, map[string]uint32{"spool": 949, "agents": 948}},
		{nil, []lock.Package{{Name: "agent"}}, map[string]uint32{"spool": 999, "agents": 949}},
		{map[string]uint32{"agents": 300, "gone": 949}, nil, map[string]uint32{"spool": 948, "agents": 300, "gone": 949}},
	} {
		in.Accounts.Groups = c.pinned
		if got := must.Get(PinAccounts(in, c.earlier)).Groups; !maps.Equal(got, c.want) {
			t.Errorf("got %v, want %v", got, c.want)
		}
	}
	in = agent(layers.Layer{Name: "mine", Groups: map[string]uint32{"other": 300}})
	in.Accounts.Groups = map[string]uint32{"agents": 300}
	expectRefusal(t, in, "layer mine gives 300 to the group other, but kiln.lock holds that id for agents")
}

func TestListingAStandardPackageEnablesItsService(t *testing.T) {
	const wanted = localUnits + "/multi-user.target.wants/mawk.service"
	in := agent()
	in.Image.Packages = []string{"agent", "a-mawk"}
	expect(t, mustBuild(t, in).Tree, strs{wanted: "->/usr/lib/systemd/system/mawk.service"})
	in.Image.Layers = []string{"base"}
	expect(t, mustBuild(t, in).Tree, strs{wanted: "absent"})

	alone := Input{Image: manifests.Image{Packages: []string{"a-mawk"}}, Layers: in.Layers, Packages: in.Packages[:1]}
	alone.Layers[0].Packages = []string{"a-mawk", "base-files", "base-passwd", "linux"}
	alone.Packages[0].Entries = append(alone.Packages[0].Entries, entries("package a-mawk", strs{"/usr/lib/systemd/system/mawk.service": "[Install]\nWantedBy=multi-user.target\n"})...)
	expect(t, mustBuild(t, alone).Tree, strs{wanted: "->/usr/lib/systemd/system/mawk.service"})
}

func TestListingAStandardPackageKeepsItsLayersChoice(t *testing.T) {
	in := agent()
	in.Image.Packages, in.Layers[0].Enable = []string{"agent", "a-mawk"}, []string{"chosen.service"}
	in.Packages[0].Entries = append(in.Packages[0].Entries, entries("package a-mawk", strs{"/usr/lib/systemd/system/chosen.service": "[Install]\nWantedBy=a.target\n"})...)
	expect(t, mustBuild(t, in).Tree, strs{
		localUnits + "/a.target.wants/chosen.service": "->/usr/lib/systemd/system/chosen.service", localUnits + "/multi-user.target.wants/mawk.service": "absent",
	})
}

func TestAnotherTimeDaemonTakesOver(t *testing.T) {
	in := agent()
	in.Packages[1].Provides = "time-daemon"
	expect(t, mustBuild(t, in).Tree, strs{localUnits + "/systemd-timesyncd.service": "->/dev/null"})
}

func TestASyslogDaemonGetsTheJournal(t *testing.T) {
	in := agent()
	in.Layers[0].Drop = []string{forwardToSyslog}
	in.Packages[0].Entries = append(in.Packages[0].Entries, entries("package a-mawk", strs{forwardToSyslog: "yes"})...)
	expect(t, mustBuild(t, in).Tree, strs{forwardToSyslog: "absent"})
	in.Packages[1].Provides = "linux-kernel-log-daemon, system-log-daemon"
	expect(t, mustBuild(t, in).Tree, strs{forwardToSyslog: "yes"})
}

func TestAJobThatWouldFailIsNamed(t *testing.T) {
	for programs, want := range map[string]int{"": 0, "logrotate": 1, "logrotate invoke-rc.d": 0} {
		files := strs{"/etc/logrotate.d/web": "postrotate\n\tinvoke-rc.d web rotate\n", "/etc/logrotate.d/quiet": "# invoke-rc.d\n"}
		for program := range strings.FieldsSeq(programs) {
			files["/usr/sbin/"+program] = ""
		}
		got := mustBuild(t, Input{Image: manifests.Image{Packages: []string{"web"}}, Packages: []debian.Unpacked{pkg("web", files)}}).Warnings
		if len(got) != want || want > 0 && !strings.Contains(got[0], `for "/etc/logrotate.d/web";`) {
			t.Errorf("with %q: %q", programs, got)
		}
	}
}
