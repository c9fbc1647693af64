package etcdadmin

import (
	"reflect"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
)

const fullStatus = `[{"Endpoint":"https://127.0.0.1:2379","Status":{"header":{"cluster_id":1,"member_id":18446744073709551615,"revision":42},"version":"3.7.4",
"dbSize":900,"leader":18446744073709551615,"errors":["memberID:7 alarm:NOSPACE ","memberID:8  alarm: NOSPACE","etcdserver: no leader"],"dbSizeInUse":500,"dbSizeQuota":1000}}]`

func TestStatusNamesEachAlarmOnce(t *testing.T) {
	got, err := parseStatus([]byte(fullStatus))
	want := protocol.EtcdMember{
		ID: "ffffffffffffffff", Version: "3.7.4", Leader: true, Size: 900, InUse: 500, Quota: 1000, Alarms: []string{"NOSPACE"}, Error: "etcdserver: no leader",
	}
	if err != nil || !reflect.DeepEqual(got.EtcdMember, want) || got.Revision != 42 {
		t.Errorf("got %+v (%v)", got, err)
	}
}

func FuzzStatus(f *testing.F) {
	f.Add([]byte(fullStatus))
	f.Fuzz(func(t *testing.T, out []byte) {
		if s, err := parseStatus(out); err == nil && (s.ID == "" || s.Quota < 0) {
			t.Errorf("got %+v", s)
		}
	})
}
