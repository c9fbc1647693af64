package reserve

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/must"
)

func reserved(s Size, config, flags string) string {
	var c configuration
	must.Do(json.Unmarshal(must.Get(DropIn(s, []byte("kind: KubeletConfiguration\n"+config), strings.Fields(flags))), &c))
	return strings.ReplaceAll(fmt.Sprint(c.SystemReserved, c.KubeReserved), "map", "")
}

func TestAmountsFollowTheSize(t *testing.T) {
	for size, want := range map[Size]string{
		{512 * mib, 1}:    "[cpu:60m memory:128Mi] []",
		{2 * gib, 2}:      "[cpu:70m memory:358Mi] []",
		{16 * gib, 4}:     "[cpu:80m memory:1075Mi] []",
		{64 * gib, 16}:    "[cpu:140m memory:3532Mi] []",
		{1024 * gib, 384}: "[cpu:1000m memory:13363Mi] []",
	} {
		if got := reserved(size, "", ""); got != want {
			t.Errorf("%+v: got %s, want %s", size, got, want)
		}
	}
}

func TestTheUsersValuesWin(t *testing.T) {
	const both, cpu, memory, neither = "[cpu:70m memory:358Mi] []", "[cpu:70m] []", "[memory:358Mi] []", "[] []"
	for _, c := range [][3]string{
		{"kubeReserved: {memory: 1Gi}", "", cpu},
		{`systemReserved: {cpu: "0", memory: "0"}`, "", neither},
		{"systemReserved: {ephemeral-storage: 1Gi}", "", both},
		{`reservedSystemCPUs: "0-1"`, "", memory},
		{"reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]", "", cpu},
		{"cpuManagerPolicy: static", "--node-ip=192.0.2.1 --kube-reserved-cgroup=/cpu=", both},
		{"", "--kube-reserved=pid=100,cpu=1", memory},
		{"", "--kube-reserved memory=1Gi --reserved-cpus=0", neither},
		{"", "--reserved-memory=0:memory=100Mi", cpu},
		{"", "--system-reserved=memory=1Gi", "[] [cpu:70m]"},
	} {
		if got := reserved(Size{2 * gib, 2}, c[0], c[1]); got != c[2] {
			t.Errorf("with %q and %q: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}
