package agent

import (
	"errors"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

func TestAMachineWithDataDisksRefusesAnImageThatKnowsNone(t *testing.T) {
	for name, change := range map[string]func(*protocol.DesiredState){
		"in the manifest":    func(o *protocol.DesiredState) { o.Machine.Disks = map[string]manifests.DataDisk{"data": {}} },
		"only in the record": func(o *protocol.DesiredState) { o.Machine.Name = "with-disks" },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(f *fixture) {
				f.asControlPlane(up)
				f.change(change)
				f.startUpgrader(protocol.UpgradeStage)
				f.wantUpgrade("failed: the Kiln that built the image knows no data disks; build it again with this one", "stage")
			})
		})
	}
}

func TestANewEtcdMachineRefusesWhatItsDiskHasBrought(t *testing.T) {
	dir := t.TempDir()
	succeeds(t, writeFiles(map[string]string{dir + "/member/wal/0.wal": "old"}))
	for name, o := range map[string]protocol.DesiredState{
		"a new cluster": {},
		"a restore":     {Restore: &protocol.Restore{}, ControlPlanes: []protocol.Peer{{}}},
	} {
		o.Cluster.Etcd.Args = map[string]string{"data-dir": dir}
		if err := certifyEtcd(t.Context(), nil, o); !errors.Is(err, errAnotherEtcd) {
			t.Errorf("in %s: %v", name, err)
		}
	}
}
