//go:build cluster && linux

package health

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

var firstHarm = flag.Int("harm", 0, "shifts which file is emptied, which cut short and which garbled; 0, 1 and 2 try all")

// A turn takes as long as an API server does to start.
var oneByOne = flag.Bool("one-by-one", false, "damage one of the control plane's files in each turn, and not two or three, which takes twice as long")

var mendedNodes = []string{mendedPlane, mendedWorker}

// harms keep the file's inode, as a crash does.
var harms = []struct {
	name string
	do   func([]byte) []byte
}{
	{"empty", func([]byte) []byte { return nil }},
	{"cut", func(text []byte) []byte { return text[:len(text)/3] }},
	{"garbage", func(text []byte) []byte {
		_, _ = rand.NewChaCha8([32]byte{}).Read(text)
		return text
	}},
}

// victim is a row of stateFiles, and one file unless the row's are alike.
type victim struct {
	row  int
	path string
}

var statePatterns = func() (all []*regexp.Regexp) {
	for _, row := range stateFiles {
		all = append(all, regexp.MustCompile("^(?:"+row.pattern+")$"))
	}
	return all
}()

// census lists a node's state files, the newest first, by row. Those that have none are at -1.
func (m mending) census(node string) map[int][]string {
	rows, times, disk := map[int][]string{}, map[string]time.Time{}, m.disk(node, "")
	for _, root := range stateRoots {
		// A running node's files come and go.
		_ = filepath.Walk(filepath.Join(disk, root), func(path string, info fs.FileInfo, err error) error {
			if path = strings.TrimPrefix(path, disk+"/"); err == nil && info.Mode().IsRegular() && info.Name()[0] != '.' {
				row := slices.IndexFunc(statePatterns, func(p *regexp.Regexp) bool { return p.MatchString(path) })
				rows[row], times[path] = append(rows[row], path), info.ModTime()
			}
			return nil
		})
	}
	for _, paths := range rows {
		slices.SortStableFunc(paths, func(a, b string) int { return times[b].Compare(times[a]) })
	}
	return rows
}

func (m mending) victims(node string, f fate) (all []victim) {
	found := m.census(node)
	for i, row := range stateFiles {
		switch {
		case row.fate != f || len(found[i]) == 0:
		case row.alike:
			all = append(all, victim{row: i})
		default:
			for _, path := range slices.Sorted(slices.Values(found[i])) {
				all = append(all, victim{i, path})
			}
		}
	}
	return all
}

func (m mending) checkCensus() {
	for _, node := range mendedNodes {
		if unlisted := m.census(node)[-1]; len(unlisted) > 0 {
			m.t.Errorf("%s has state files that stateFiles lacks:\n%s", node, strings.Join(unlisted, "\n"))
		}
	}
}

// harm damages a file of a node that is off, and returns its path.
func (m mending) harm(node string, v victim, how int) string {
	if v.path == "" {
		found := m.census(node)[v.row]
		if len(found) == 0 {
			m.t.Fatalf("%s has nothing like %s any more", node, stateFiles[v.row].pattern)
		}
		v.path = found[0]
	}
	h, path := harms[(how+*firstHarm)%len(harms)], m.disk(node, v.path)
	must.Do(os.WriteFile(path, h.do(must.Get(os.ReadFile(path))), 0))
	m.t.Logf("%s: %s: %s", node, h.name, v.path)
	return v.path
}

// crash cuts both nodes' power, and returns what their consoles say until they are Ready and their pods run.
func (m mending) crash(meanwhile func()) map[string]string {
	m.power(supervisor.Stop, mendedNodes...)
	meanwhile()
	said, before := map[string]string{}, map[string]int{}
	for _, node := range mendedNodes {
		before[node] = len(m.console(node))
	}
	began := time.Now()
	m.power(supervisor.Start, mendedNodes...)
	ready := regexp.MustCompile(`kiln-boot\[\d+\]: ready\b`)
	for _, node := range mendedNodes {
		// kiln-boot says so only of a Node that is Ready in this boot.
		m.soon(node+" to be Ready", func() error {
			if said[node] = m.console(node)[before[node]:]; !ready.MatchString(said[node]) {
				return errors.New(said[node])
			}
			return nil
		})
	}
	m.t.Logf("Ready after %.1f s", time.Since(began).Seconds())
	for _, node := range mendedNodes {
		m.awaitPod(node, "running", began)
		said[node] = m.console(node)[before[node]:]
	}
	return said
}

// volumeFiles are in a host path and an emptyDir.
func (m mending) volumeFiles(node string) []string {
	return append(must.Get(filepath.Glob(m.disk(node, "var/lib/kubelet/pods/*/volumes/*empty-dir/scratch/file"))), m.disk(node, "var/volume/file"))
}

// claimed are files in a local volume and an NFS export, as their users leave them. Each began as claimedAtFirst, of which they look like damage.
var claimed = map[string]string{
	"var/lib/kiln/volumes/pvc-1_default_data/emptied": "",
	"var/lib/kiln/volumes/pvc-1_default_data/cut":     claimedAtFirst[:5],
	"var/lib/kiln/exports/shared/emptied":             "",
	"var/lib/kiln/exports/shared/rewritten":           "no more JSON",
}

const claimedAtFirst = `{"word": "first"}`

func (m mending) writeClaimed(text func(path string) string) {
	for _, node := range mendedNodes {
		for path := range claimed {
			m.Exec(node, "sh", "-ec", `mkdir -p "${0%/*}"; printf %s "${1#=}" > "$0"`, "/"+path, "="+text(path))
		}
	}
}

func (m mending) writeData() {
	// What follows takes long enough for any spare copy to be made.
	m.writeClaimed(func(string) string { return claimedAtFirst })
	m.load("app:v1")
	m.kubectl("", "create", "configmap", "data", "--from-literal", "word=kept")
	m.kubectl("", "create", "secret", "generic", "data", "--from-literal", "word=kept")
	for _, node := range mendedNodes {
		m.pod(node, node, "app:v1", "imagePullPolicy: Never, volumeMounts: [{name: disk, mountPath: /a}, {name: scratch, mountPath: /b}]",
			"volumes: [{name: disk, hostPath: {path: /var/volume, type: DirectoryOrCreate}}, {name: scratch, emptyDir: {}}]")
	}
	for _, node := range mendedNodes {
		m.awaitPod(node, "running", time.Time{})
		m.kubectl("", "exec", node, "--", "sh", "-c", "echo kept > /a/file; echo kept > /b/file")
	}
	m.writeClaimed(func(path string) string { return claimed[path] })
}

func (m mending) checkData() {
	for path, want := range map[string]string{"configmaps": "kept", "secrets": "a2VwdA=="} {
		if got, err := kube.Get[struct{ Data map[string]string }](m.t.Context(), m.api, "/api/v1/namespaces/default/"+path+"/data"); got.Data["word"] != want {
			m.t.Errorf("%s: %v, %v", path, got, err)
		}
	}
	for _, node := range mendedNodes {
		var got []byte
		for _, path := range m.volumeFiles(node) {
			text, _ := os.ReadFile(path)
			got = append(got, text...)
		}
		if string(got) != "kept\nkept\n" {
			m.t.Errorf("the volumes of %s hold %q", node, got)
		}
		for path, want := range claimed {
			if text, err := os.ReadFile(m.disk(node, path)); err != nil || string(text) != want {
				m.t.Errorf("%s of %s holds %q (%v), want %q", path, node, text, err, want)
			}
		}
	}
}

// turn damages every file of each node whose place in its list is n, modulo the number of turns. It returns what the repairs must name.
func (m mending) turn(n, turns int, victims map[string]map[fate][]victim) (repaired []string) {
	wants := map[string][]string{}
	said := m.crash(func() {
		for _, node := range mendedNodes {
			for f, all := range victims[node] {
				for i := n; i < len(all); i += turns {
					if path := m.harm(node, all[i], i); path == "version" {
						wants[node] = append(wants[node], "repaired the state's version file")
					} else if f == mended {
						// Kubernetes' programs are one file of many names.
						wants[node] = append(wants[node], "repaired /"+strings.TrimSuffix(path, "kube-proxy"))
					}
				}
			}
		}
	})
	for _, node := range mendedNodes {
		if strings.Count(said[node], "repaired ") != len(wants[node]) || slices.ContainsFunc(wants[node], func(want string) bool { return !strings.Contains(said[node], want) }) {
			m.t.Errorf("want only %q on the console of %s:\n%s", wants[node], node, said[node])
		}
		repaired = append(repaired, wants[node]...)
	}
	m.checkData()
	return repaired
}

// editsStay changes files as an administrator would.
func editsStay(m mending) {
	config, manifest := "/var/lib/kubelet/config.yaml", "/etc/kubernetes/manifests/own.yaml"
	m.Exec(mendedWorker, "sh", "-c", "printf 'maxPods: 55\npodsPerCore: 50\n' >> "+config+"; echo 'kind: Pod' > "+manifest)
	m.soon("the spare copies", func() error {
		return m.TryExec(mendedWorker, "sh", "-c", "cd /var/lib/kiln-spare/files && grep podsPerCore ."+config+" && ls ."+manifest).Err
	})
	m.Exec(mendedWorker, "sh", "-c", "sed -i '$d' "+config+"; rm "+manifest)
	for node, said := range m.crash(func() {}) {
		if strings.Contains(said, "repaired") {
			m.t.Errorf("%s repaired something:\n%s", node, said)
		}
	}
	if text := m.Exec(mendedWorker, "sh", "-c", "cat "+config+"; ls "+filepath.Dir(manifest)); !strings.HasSuffix(text, "maxPods: 55\n") {
		m.t.Errorf("the edits have become:\n%s", text)
	}
}

// programsCrash has the kubelet, and then containerd, meet the damage in a machine that runs on.
func programsCrash(m mending) {
	const checkpoint, database = "/var/lib/kubelet/allocated_pods_state", "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db"
	// Only its checksum is wrong.
	m.Exec(mendedWorker, "sh", "-c", `systemctl stop kubelet; echo '{"data":"{}","checksum":1}' > `+checkpoint+"; systemctl start kubelet")
	m.statusSays("repaired " + checkpoint + ", which was refused")
	if log := m.Exec(mendedWorker, "journalctl", "--boot", "--unit", "kiln-boot"); !strings.Contains(log, "repaired "+checkpoint) {
		m.t.Errorf("the journal has:\n%s", log)
	}
	began := time.Now()
	m.Exec(mendedWorker, "sh", "-c", "systemctl stop containerd; : > "+database+"; systemctl --no-block start containerd")
	m.awaitPod(mendedWorker, "running", began)
	m.statusSays("repaired " + database)
	m.checkData()
}

func TestEveryStateFileIsMended(t *testing.T) {
	m := upMending(t, "apiVersion: kiln/v1\nname: repair\nroles: {control-plane: {count: 1}, worker: {count: 1}}\n")
	m.writeData()
	if !m.step("edits stay", editsStay) {
		return
	}
	m.checkCensus()
	victims := map[string]map[fate][]victim{}
	for _, node := range mendedNodes {
		victims[node] = map[fate][]victim{mended: m.victims(node, mended), harmless: m.victims(node, harmless)}
	}
	turns := len(victims[mendedWorker][mended])
	if *oneByOne {
		turns = len(victims[mendedPlane][mended])
	}
	for n := range turns {
		// Every other turn is without the rendezvous.
		alone, ready := n%2 == 0, true
		m.step(fmt.Sprint("turn ", n), func(m mending) {
			ready = false
			m.power(map[bool]supervisor.Verb{true: supervisor.Stop, false: supervisor.Start}[alone], "rendezvous")
			repaired := m.turn(n, turns, victims)
			if ready = true; !alone {
				m.statusSays(repaired...)
			}
		})
		if !ready {
			return
		}
	}
	m.power(supervisor.Start, "rendezvous")
	m.step("programs crash", programsCrash)
	m.checkCensus()
	harness.Must(t, m.Try("check").Err)
}
