package gobuild

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// lazyCollection returns settings under which the compiler and the linker collect garbage only when their
// heap reaches a share of the memory. That saves an eighth of their time, and changes nothing that they write.
func (h Host) lazyCollection(processors int) []string {
	if h.Files == nil || h.getenv("GOGC") != "" || h.getenv("GOMEMLIMIT") != "" {
		return nil
	}
	if n, err := strconv.Atoi(h.getenv("GOMAXPROCS")); err == nil && n > 0 {
		processors = n
	}
	// Few packages allocate half a GiB in all, but Kubernetes' linker would collect without end under a
	// smaller limit than this. Two go commands run at once, each with a compiler for every processor.
	const limit, usual = 2 << 30, 512 << 20
	if freeMemory(h.Files) < 2*(limit+int64(processors)*usual) {
		return nil
	}
	return []string{"GOGC=off", fmt.Sprint("GOMEMLIMIT=", int64(limit))}
}

// HasRoomForTwo says whether the memory is known to hold two compilations at once.
// Under the user's own GOGC or GOMEMLIMIT it is not known what one takes.
func (t *Tool) HasRoomForTwo() bool { return t.collecting != nil }

// freeMemory is what Linux has available, or the least limit of this process' cgroups if that is less. It is 0 if unknown.
func freeMemory(root fs.FS) (free int64) {
	info, _ := fs.ReadFile(root, "proc/meminfo")
	_, available, _ := strings.Cut(string(info), "MemAvailable:")
	if _, err := fmt.Sscan(available, &free); err != nil {
		return 0
	}
	free <<= 10
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		var mount, file string
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(rest, ":")
		switch controller {
		case "":
			mount, file = "sys/fs/cgroup", "memory.max"
		case "memory":
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		default:
			continue
		}
		for dir := path.Join(mount, group); strings.HasPrefix(dir, mount); dir = path.Dir(dir) {
			text, _ := fs.ReadFile(root, path.Join(dir, file))
			if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				free = min(free, limit)
			}
		}
	}
	return free
}
