//go:build vm

package vm

import (
	"bytes"
	"crypto/sha256"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// The match of volumes is a mistake.
const withDisks = plain + `
image: {layers: [raid, xfs]}
roles:
  control-plane: {count: 1}
  etcd: {runs: [etcd, worker]}
nodes:
  vm1:
    role: etcd
    disks:
      etcd: {match: {kind: nvme}, mount: /var/lib/etcd}
      images: {match: {path: /dev/disk/by-id/virtio-stripe*}, raid: {level: stripe}, mount: /var/lib/containerd}
      logs: {match: {maxSize: 100MiB}, raid: {level: mirror}, mount: /var/mnt/logs}
      volumes: {match: {serial: theirs}, filesystem: xfs, mount: /var/lib/kiln/volumes}
`

func TestDataDisks(t *testing.T) {
	upgrades.Enter(t)
	s := newYard(t, withDisks)
	system := build(t, s.Project, "raw")
	next := newSuccessor(t, s.Project, system)
	harness.Must(t, os.Truncate(system, 10*gib))
	drive := func(serial string, mib int64) qemu.Drive {
		return qemu.Drive{Path: blankDisk(t, mib*osimage.MiB), Serial: serial}
	}
	etcd, volumes, theirs, extra := drive("fast", 1024), drive("volumes", 512), drive("theirs", 512), drive("extra", 200)
	etcd.Bus = qemu.NVMe
	harness.Must(t, exec.Command(need.Tool(t, "mke2fs"), "-q", "-t", "ext4", "-d", ".", theirs.Path).Run())
	theirData := checksum(t, theirs.Path)
	defer func() {
		if checksum(t, theirs.Path) != theirData {
			t.Error("somebody's disk has changed")
		}
	}()
	c := qemu.Config{Dir: t.TempDir(), Drives: []qemu.Drive{
		{Path: system}, etcd, volumes, theirs, extra, drive("stripe1", 1024), drive("stripe2", 1024), drive("mirror1", 100), drive("mirror2", 100),
	}}

	t.Log("the power goes during the first format")
	m := s.boot(c)
	m.expect("formatting the data disk etcd")
	const superblock = osimage.MiB + 1024
	for began := time.Now(); !bytes.Equal(bytesAt(t, etcd.Path, superblock+0x38, 2), []byte{0x53, 0xef}) && time.Since(began) < patience; {
		time.Sleep(2 * time.Millisecond)
	}
	harness.Must(t, m.PowerOff())
	if !bytes.HasPrefix(bytesAt(t, etcd.Path, 0, 512), []byte("Kiln has not finished")) {
		t.Fatal("the power went too late")
	}

	t.Log("somebody's disk holds the machine up, until the manifest is corrected")
	m = s.boot(c)
	m.expect("formatting the data disk etcd")
	m.expect("mounted the data disk logs")
	s.awaitStatus("waiting for its data disks", "serial theirs), which holds data (ext4) and was left as it is")
	m.shell().wantOutput("echo $(systemctl is-active etcd containerd)", "inactive inactive")
	m.wantOutput("touch /var/lib/kiln/volumes/x", "Read-only file system")
	apply := []string{"apply", "--yes", "--no-wait", "--set", "nodes.vm1.disks.volumes.match.serial=volumes"}
	s.Run(apply...)
	m.until(etcdctl+"put key precious", "OK")
	m.until("ctr -n k8s.io images list -q | grep pause", "kiln.invalid/pause")

	t.Log("a disk is added to the running machine")
	s.Run(append(apply, "--set", "nodes.vm1.disks.extra={match: {serial: extra}, mount: /opt/extra}")...)
	m.until("findmnt -t ext4 /opt/extra", "/dev/vd")
	const folders = "/var/lib/kiln/volumes /var/mnt/logs /opt/extra"
	m.run("for f in " + folders + "; do echo kept > $f/file; done; sync")
	wantData := func() {
		t.Helper()
		m.until(etcdctl+"get key", "precious")
		m.wantOutput("echo $(for f in "+folders+"; do cat $f/file; done)", "kept kept kept")
		m.wantOutput("echo $(for f in /var/lib/{etcd/member,containerd,kiln/volumes}; do df --output=source,fstype $f | tail -1 | tr -d 0-9; done) | sed 's/vd./vd/'", "/dev/nvmenp ext /dev/md ext /dev/vd xfs")
	}
	wantData()
	m.enter("systemctl poweroff")
	m.expect("reboot: Power down")

	t.Log("the disks swap places and serial numbers, one of the mirror's is new, and the rendezvous is away")
	c.Drives[2].Path, c.Drives[4].Path = extra.Path, volumes.Path
	c.Drives[5], c.Drives[6], c.Drives[7] = c.Drives[6], drive("mirror3", 100), c.Drives[5]
	s.away.Store(true)
	m = s.boot(c)
	wantData()
	m.until(`grep -F '[UU]' /proc/mdstat`, "[2/2]")
	// Until the agent has seen that too, it takes the new disk to be out of date.
	m.until("! grep -q current /var/lib/kiln/disks.json && echo seen", "seen")
	harness.Must(t, m.PowerOff())

	t.Log("an upgrade, with only the mirror's new disk")
	next.try(t, attachLoop(t, system), time.Hour)
	s.away.Store(false)
	c.Drives = c.Drives[:8]
	m = s.boot(c)
	m.expect("kiln: root " + next.two.RootHash.String()[:12])
	wantData()
	s.awaitStatus("the data disk logs lacks 1 of its 2 mirrored disks")

	t.Log("the machine is removed")
	r := s.Try("node", "remove", "vm1", "--yes")
	harness.Must(t, r.Err)
	wantAll(t, r.Stdout+r.Stderr, "data disk etcd is wiped", "data disk extra is not wiped")
	harness.Must(t, m.Wait())
	for d, want := range map[qemu.Drive]bool{etcd: false, extra: true} {
		files, err := exec.Command(need.Tool(t, "debugfs"), "-R", "cat file", d.Path+"?offset=1048576").Output()
		harness.Must(t, err)
		list, err := exec.Command(need.Tool(t, "debugfs"), "-R", "ls -p", d.Path+"?offset=1048576").Output()
		if harness.Must(t, err); bytes.Contains(files, []byte("kept")) != want || bytes.Contains(list, []byte("/040700/0/0/member/")) || len(list) == 0 {
			t.Errorf("the disk %s holds %s", d.Serial, list)
		}
	}
}

func bytesAt(t *testing.T, path string, offset int64, size int) []byte {
	f, err := os.Open(path)
	harness.Must(t, err)
	defer f.Close()
	data := make([]byte, size)
	_, err = f.ReadAt(data, offset)
	harness.Must(t, err)
	return data
}

func checksum(t *testing.T, path string) string {
	f, err := os.Open(path)
	harness.Must(t, err)
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	harness.Must(t, err)
	return string(h.Sum(nil))
}
