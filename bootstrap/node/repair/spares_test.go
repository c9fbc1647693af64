package repair

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/test/must"
)

type machine struct {
	*Spares
	t *testing.T
}

func newMachine(t *testing.T, files map[string]string) machine {
	m := machine{&Spares{Root: t.TempDir(), Log: Log(t.TempDir())}, t}
	for path, text := range files {
		m.write(path, text)
	}
	must.Do(m.Refresh())
	return m
}

func (m machine) write(path, text string) {
	must.Do(errors.Join(os.MkdirAll(filepath.Dir(m.Root+path), 0o755), os.WriteFile(m.Root+path, []byte(text), 0o640)))
}

func (m machine) want(path, text string) {
	m.t.Helper()
	if got, _ := os.ReadFile(m.Root + path); string(got) != text {
		m.t.Errorf("%s holds %q, want %q", path, got, text)
	}
}

func (m machine) said() (all string) {
	var status control.Status
	m.Log.show(&status)
	for _, p := range status.Report.Get().Problems {
		all += strings.ReplaceAll(p.Message, m.Root, "") + "\n"
	}
	return all
}

func TestTheLastEditComesBack(t *testing.T) {
	const path, edited = "/etc/kubernetes/any/new.yaml", staticPod + "# mine\n"
	m := newMachine(t, map[string]string{path: staticPod})
	for _, text := range []string{edited, "\x00\x00"} {
		m.write(path, text)
		must.Do(m.Refresh())
	}
	must.Do(m.Restore())
	m.want(path, edited)
	m.want(SparesDir+"/damaged"+path, "\x00\x00")
	if said := m.said(); !strings.HasPrefix(said, "repaired "+path+", which was garbled") {
		t.Errorf("said %q", said)
	}
	for path, want := range map[string]os.FileMode{path: 0o640, SparesDir: 0o700} {
		if mode := must.Get(os.Stat(m.Root + path)).Mode().Perm(); mode != want {
			t.Errorf("%s has the mode %o", path, mode)
		}
	}
}

func TestADeletedFileTakesItsCopyAlong(t *testing.T) {
	const path = "/etc/kubernetes/pki/old.key"
	m := newMachine(t, map[string]string{path: keyFile})
	must.Do(errors.Join(os.Remove(m.Root+path), m.Restore(), m.Refresh()))
	if host.Exists(m.Root+path) || host.Exists(m.copyOf(path)) || m.said() != "" {
		t.Errorf("something is left; it said %q", m.said())
	}
}

func TestWhatKilnWritesIsNeverDamage(t *testing.T) {
	const path = "/etc/kubernetes/pki/kiln/files/password"
	m := newMachine(t, map[string]string{path: "hunter22"})
	for _, text := range []string{"hunter2", "\x00\x01", ""} {
		m.write(path, text)
		m.Wrote(m.Root+path, []byte(text))
		must.Do(m.Restore())
		m.want(path, text)
	}
}

func TestADamagedCopyIsNeverRestored(t *testing.T) {
	const path = "/var/lib/kiln/node.json"
	m := newMachine(t, map[string]string{path: jsonFile})
	must.Do(os.Truncate(m.copyOf(path), 90))
	m.write(path, "")
	must.Do(m.Restore())
	m.want(path, "")
}

func TestDataHasNoCopies(t *testing.T) {
	files := map[string]string{"/var/lib/kiln/store.db": strings.Repeat("\x00bolt", block)}
	for _, dir := range []string{
		"/var/lib/etcd", "/var/lib/kiln/.nfs-root/export", "/var/lib/kiln/store/member", "/etc/kubernetes/tmp/backup", "/var/lib/kubelet/pods/a/volumes", "/var/lib/kiln-state",
		"/var/lib/kiln/volumes/pvc-1_default_data", "/var/lib/kiln/exports/shared", "/var/lib/kiln/a-path-of-mine",
	} {
		files[dir+"/file.yaml"] = staticPod
	}
	m := newMachine(t, files)
	for path, text := range files {
		if m.Wrote(m.Root+path, []byte(text)); host.Exists(m.copyOf(path)) {
			t.Errorf("%s has a copy", path)
		}
		m.write(path, "")
		must.Do(m.Restore())
		m.want(path, "")
	}
}

func TestTheKubeletLosesOnlyCheckpointsThatItWouldRefuse(t *testing.T) {
	const memory = kubeletDir + "/memory_manager_state"
	const config, cpu, pods = kubeletDir + "/config.yaml", kubeletDir + "/cpu_manager_state", kubeletDir + "/allocated_pods_state"
	for name, c := range map[string]struct {
		path, text, flags, lastWords string
		lost                         string
	}{
		"nothing":        {},
		"other setting":  {path: config, text: kubeletConfig + "maxPods: 5\n", flags: "--v=2"},
		"policy":         {path: config, text: kubeletConfig + "cpuManagerPolicy: static\n", lost: cpu},
		"reserve":        {path: config, text: strings.Replace(kubeletConfig, `"0"`, `"1"`, 1), lost: cpu},
		"flag":           {flags: "--memory-manager-policy=Static", lost: memory},
		"NUMA reserve":   {path: config, text: kubeletConfig + "reservedMemory: [{numaNode: 0}]\n", lost: memory},
		"eviction":       {path: config, text: kubeletConfig + "evictionHard: {memory.available: 1Gi}\n", flags: "--eviction-hard=nodefs.available<5%"},
		"memory reserve": {path: config, text: kubeletConfig + "kubeReserved: {memory: 1Gi}\n", flags: "--system-reserved=memory=1Gi"},
		"CPU reserve":    {path: config, text: kubeletConfig + "kubeReserved:\n  memory: 1Gi\n  cpu: \"2\"\n", lost: cpu},
		"CPU flag":       {flags: "--system-reserved=memory=1Gi,cpu=2", lost: cpu},
		"cut":            {path: pods, text: `{"da`, lost: pods},
		"checksum":       {lastWords: `panic: could not restore state from checkpoint: delete file "` + pods + `"`, lost: pods},
		"chatter":        {lastWords: `I0101 "Restored checkpoint" path="` + pods + `"`},
	} {
		m := newMachine(t, map[string]string{config: kubeletConfig})
		must.Do(m.Kubelet(Start{First: true}, ""))
		m.write(cpu, "{}")
		m.write(memory, "{}")
		if m.write(pods, "{}"); c.path != "" {
			m.write(c.path, c.text)
		}
		must.Do(m.Kubelet(Start{LastWords: c.lastWords}, c.flags))
		for _, path := range []string{cpu, memory, pods} {
			if host.Exists(m.Root+path) == (path == c.lost) {
				t.Errorf("%s: %s is there: %t", name, path, path == c.lost)
			}
		}
	}
}
