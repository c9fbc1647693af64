package manifests

import "testing"

func TestANodeCompletesItsRolesDisk(t *testing.T) {
	m := mustParse(t, head+`
roles: {worker: {disks: {data: {match: {minSize: 1TiB}, mount: /var/data}, own: {mount: /opt/own}}}}
nodes: {w1: {role: worker, disks: {data: {match: {serial: 0123}}, own: {match: {kind: nvme}}}}}`)
	wantJSON(t, m.nodeMachine("w1").Disks, `{"data":{"match":{"serial":"0123"},"mount":"/var/data"},"own":{"match":{"kind":"nvme"},"mount":"/opt/own"}}`)
}
