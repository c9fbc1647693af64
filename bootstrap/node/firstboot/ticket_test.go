package firstboot

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/kiln/kiln/bootstrap/payload"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

func TestTheTicketIsFoundWhateverTheFragment(t *testing.T) {
	ticket := protocol.Ticket{Version: 1, Cluster: "it's \"odd\": yes"}
	for _, files := range []string{`[]`, `["text", 1, {"path": [], "content": {}}]`, `[{"path": "` + protocol.TicketPath + `", "content": "{}"}]`} {
		var m manifests.Machine
		m.UserData.CloudInit = manifests.Object{"write_files": json.RawMessage(files), "merge_how": json.RawMessage("7")}
		cloudConfig, ignition := must.Get(payload.UserData(payload.CloudInit, ticket, m)), must.Get(payload.UserData(payload.Ignition, ticket, m))
		for _, got := range [][]byte{cloudConfigTicket(cloudConfig), ignitionTicket(ignition)} {
			if want := must.Get(json.Marshal(ticket)); !slices.Equal(got, want) {
				t.Errorf("%s: got %s", files, got)
			}
		}
		if cloudConfigTicket(ignition) != nil {
			t.Error("an Ignition config's ticket must wait for Ignition")
		}
	}
}

func TestCloudInitsFailures(t *testing.T) {
	s := parseCloudInitStatus([]byte(`{"v1": {"datasource": "NoCloud", "init": {"errors": ["('bootcmd', Error(\\n  'no'))"], "finished": 3.5}, "modules-final": {"errors": [], "finished": null}, "stage": null}}`))
	if got := s.failures(); !slices.Equal(got, []string{"('bootcmd', Error( 'no'))"}) || s["init"].Finished == 0 || s["modules-final"].Finished != 0 {
		t.Errorf("%q of %v", got, s)
	}
}

func FuzzTicket(f *testing.F) {
	f.Add([]byte("write_files: [{path: " + protocol.TicketPath + ", content: '{}'}]"))
	f.Fuzz(func(t *testing.T, text []byte) {
		parseCloudInitStatus(text).failures()
		for _, ticket := range [][]byte{cloudConfigTicket(text), ignitionTicket(text)} {
			if ticket != nil && !json.Valid(ticket) {
				t.Errorf("got %q", ticket)
			}
		}
	})
}
