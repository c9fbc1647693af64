package page

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

func TestViewChoosesAndPages(t *testing.T) {
	status := protocol.Status{Applicants: make([]protocol.Applicant, 1000)}
	for i := 120; i > 0; i-- {
		status.Nodes = append(status.Nodes, protocol.NodeStatus{Name: fmt.Sprint("w-", i), Role: "worker", Phase: "ready", Ready: true, Kubernetes: fmt.Sprint(i)})
	}
	status.Nodes = append(status.Nodes, protocol.NodeStatus{
		Name: "z", Role: "boss", Runs: []manifests.Duty{manifests.Worker, manifests.ControlPlane}, Phase: "init", Error: "Disk is FULL",
	})
	for q, want := range map[Query]string{
		{}:                            "121, page 0: z to w-49",
		{Page: -3}:                    "121, page 0: z to w-49",
		{Page: 1}:                     "121, page 1: w-50 to w-99",
		{Page: math.MaxInt}:           "121, page 2: w-100 to w-120",
		{Role: "worker"}:              "120, page 0: w-1 to w-50",
		{State: "failing", Page: 2}:   "1, page 0: z to z",
		{Search: " full  DISK"}:       "1, page 0: z to z",
		{Search: "w-11"}:              "11, page 0: w-11 to w-119",
		{Search: "full w-1", Page: 4}: "0, page 0",
	} {
		v := NewView(status, q)
		got := fmt.Sprintf("%d, page %d", v.Matches, v.Page)
		if len(v.Nodes) > 0 {
			got += fmt.Sprintf(": %s to %s", v.Nodes[0].Name, v.Nodes[len(v.Nodes)-1].Name)
		}
		if got != want {
			t.Errorf("%+v gives %s, want %s", q, got, want)
		}
		if v.Roles["worker"]["ready"] != 120 || v.Applicants != 1000 {
			t.Errorf("%+v changes the totals: %v, %d", q, v.Roles, v.Applicants)
		}
		if len(v.Status.Nodes) > 0 || len(v.Status.Applicants) != maxApplicants || len(v.Images) != maxImages {
			t.Errorf("the view grows with the cluster: %+v", v)
		}
	}
}

func TestSearchAgreesWithTheRow(t *testing.T) {
	quiet := protocol.Silence{Since: time.Now()}
	status := protocol.Status{Nodes: []protocol.NodeStatus{
		{Name: "a", Phase: "ready", Ready: true, Slots: protocol.Slots{Running: "0123456789abcdef"}, Problems: []protocol.Problem{{Message: "its clock is off"}}},
		{Name: "b", Phase: "ready", Silent: true, Silence: quiet, Detail: "hidden", Problems: []protocol.Problem{{Remedy: "check its power"}}},
		{Name: "c", Phase: "ready", Silence: quiet},
		{Name: "d", Phase: "not-ready", Removal: "draining"},
		{Name: "e", Phase: "starting", Error: "the port is already in use"},
		{Name: "f", Phase: "waiting", Detail: "waiting for an API server to be ready"},
	}}
	for search, want := range map[string]string{
		"ready": "a", "Silent": "b", "sil": "b", "unknown": "c", "failing": "d e", "starting": "e f", "not-ready": "d", "removed draining": "d",
		"0123456789ab": "a", "clock": "a", "last phase": "b c", "hidden": "", "power": "",
	} {
		var got []string
		for _, n := range NewView(status, Query{Search: search}).Nodes {
			got = append(got, n.Name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q finds %q, want %q", search, got, want)
		}
	}
}
