package health

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"
)

const shown = `Result=exit-code
NRestarts=4
ExecMainStatus=3
Id=a.service
LoadState=loaded
ActiveState=activating
SubState=auto-restart
ActiveEnterTimestampMonotonic=2000000
Job=

Result=success
Id=b.service
LoadState=masked
ActiveState=inactive
SubState=dead
`

func TestUnitsAreRead(t *testing.T) {
	want := []Program{{Name: "a.service", State: "auto-restart", Restarts: 4, Starting: true, Began: 2 * time.Second, Exit: "exit status 3"}, {Name: "b.service", State: Masked}}
	if got := parseUnits(shown); !slices.Equal(got, want) {
		t.Errorf("%+v", got)
	}
}

func FuzzParseUnits(f *testing.F) {
	f.Add(shown)
	f.Fuzz(func(t *testing.T, text string) {
		if units := parseUnits(text); len(units) > strings.Count(text, "Id=") || lastError(text) == "" {
			t.Errorf("%q has %v", text, units)
		}
	})
}

func TestOnlySystemPodsAreListed(t *testing.T) {
	var listed struct {
		Pods       []criPod
		Containers []criContainer
	}
	if err := json.Unmarshal([]byte(`{"pods": [
		{"id": "1", "metadata": {"name": "a"}, "annotations": {"kubernetes.io/config.source": "file"}},
		{"id": "2", "metadata": {"name": "b"}, "annotations": {"kubernetes.io/config.source": "file"}},
		{"id": "3", "metadata": {"name": "c", "namespace": "kube-system"}, "annotations": {"kubernetes.io/config.source": "api"}},
		{"id": "4", "metadata": {"name": "d", "namespace": "default"}, "labels": {"k8s-app": "kube-dns"}},
		{"id": "5", "metadata": {"name": "e", "namespace": "kube-system"}, "labels": {"k8s-app": "kube-dns"}}], "containers": [
		{"id": "namesake", "podSandboxId": "4", "createdAt": "6", "state": "CONTAINER_EXITED", "metadata": {"name": "coredns"}},
		{"id": "dns", "podSandboxId": "5", "createdAt": "7", "state": "CONTAINER_EXITED", "metadata": {"name": "coredns"}},
		{"id": "init", "podSandboxId": "1", "createdAt": "1", "state": "CONTAINER_EXITED", "metadata": {"name": "init"}},
		{"id": "old", "podSandboxId": "1", "createdAt": "2", "state": "CONTAINER_EXITED", "metadata": {"name": "main"}},
		{"id": "new", "podSandboxId": "1", "createdAt": "3", "state": "CONTAINER_RUNNING", "metadata": {"name": "main", "attempt": 1}},
		{"id": "dead", "podSandboxId": "2", "createdAt": "4", "state": "CONTAINER_EXITED", "metadata": {"name": "main", "attempt": 7}},
		{"id": "user", "podSandboxId": "3", "createdAt": "5", "state": "CONTAINER_EXITED", "metadata": {"name": "main"}}]}`), &listed); err != nil {
		t.Fatal(err)
	}
	want := []Program{
		{Name: "a/main", State: Running, Restarts: 1, Container: "old"}, {Name: "a/init", State: "exited", Container: "init"}, {Name: "b/main", State: Ended, Restarts: 7, Container: "dead"},
		{Name: "e/coredns", State: Ended, Container: "dns", Addon: true},
	}
	if got := systemContainers(listed.Pods, listed.Containers); !slices.Equal(got, want) {
		t.Errorf("%+v", got)
	}
}

func TestTheLastErrorIsTheLatestComplaint(t *testing.T) {
	for log, want := range map[string]string{
		"Error: first\nError: second\nUsage:\n": "Error: second",
		"panic: nil map\n\tmain.go:3\n":         "panic: nil map",
		"starting\nno room\n\n":                 "no room",
		"":                                      "it left no log",
	} {
		if got := lastError(log); got != want {
			t.Errorf("%q gives %q", log, got)
		}
	}
}
