// Package reserve keeps some of a machine's memory and CPU from its pods.
//
// It decides anew at each start of the kubelet and stores nothing, so it follows
// a resized machine, changed settings and an upgrade in either direction.
package reserve

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
)

const (
	mib = 1 << 20
	gib = 1 << 30
)

// Size is what a machine has.
type Size struct {
	// Memory is in bytes.
	Memory uint64
	CPUs   int
}

// memory is 256 MiB, 5% of the first 64 GiB and 1% of the rest, but at most a quarter.
func (s Size) memory() string {
	first := min(s.Memory, 64*gib)
	return fmt.Sprint(min(256*mib+first/20+(s.Memory-first)/100, s.Memory/4)/mib, "Mi")
}

// cpu is 6% of the first, 1% of the second and 0.5% of each further one. It stays within
// one CPU, so that the static CPU manager sets the same one aside on every machine.
func (s Size) cpu() string {
	return fmt.Sprint(min(60+10*min(s.CPUs-1, 1)+5*max(s.CPUs-2, 0), 1000), "m")
}

// configuration is the part of a KubeletConfiguration that bears on reservations.
type configuration struct {
	kube.TypeMeta
	KubeReserved       map[string]string `json:"kubeReserved,omitempty"`
	SystemReserved     map[string]string `json:"systemReserved,omitempty"`
	ReservedSystemCPUs string            `json:"reservedSystemCPUs,omitempty"`
	ReservedMemory     []struct{}        `json:"reservedMemory,omitempty"`
}

var (
	cpuFlag    = regexp.MustCompile(`--(reserved-cpus|(kube|system)-reserved[= ]\S*\bcpu=)`)
	memoryFlag = regexp.MustCompile(`--(reserved-memory|(kube|system)-reserved[= ]\S*\bmemory=)`)
	systemFlag = regexp.MustCompile(`--system-reserved[= ]`)
)

// DropIn returns what the kubelet merges into its configuration. It leaves alone a resource of which the user
// reserves any: the CPU and memory managers would refuse their checkpoints, or to start, if the sum changed.
func DropIn(s Size, config []byte, flags []string) ([]byte, error) {
	const kind = "KubeletConfiguration"
	c, err := kube.FromYAML[configuration](config, kind)
	if err != nil {
		return nil, err
	}
	line := strings.Join(flags, " ")
	reserves := func(resource string) bool { return c.KubeReserved[resource]+c.SystemReserved[resource] != "" }
	amounts := map[string]string{}
	if !reserves("cpu") && c.ReservedSystemCPUs == "" && !cpuFlag.MatchString(line) {
		amounts["cpu"] = s.cpu()
	}
	if !reserves("memory") && len(c.ReservedMemory) == 0 && !memoryFlag.MatchString(line) {
		amounts["memory"] = s.memory()
	}
	own := configuration{TypeMeta: kube.TypeMeta{APIVersion: "kubelet.config.k8s.io/v1beta1", Kind: kind}, SystemReserved: amounts}
	if systemFlag.MatchString(line) {
		// That flag replaces the whole mapping.
		own.KubeReserved, own.SystemReserved = amounts, nil
	}
	return json.Marshal(own)
}
