package container

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/node/slot"
)

// capabilities are all but those that reach past a container's namespaces: the
// clock, modules, raw I/O, the kernel's log, audit and security modules.
var capabilities = []struct {
	name string
	bit  uintptr
}{
	{"CHOWN", unix.CAP_CHOWN}, {"DAC_OVERRIDE", unix.CAP_DAC_OVERRIDE}, {"DAC_READ_SEARCH", unix.CAP_DAC_READ_SEARCH},
	{"FOWNER", unix.CAP_FOWNER}, {"FSETID", unix.CAP_FSETID}, {"KILL", unix.CAP_KILL}, {"SETGID", unix.CAP_SETGID},
	{"SETUID", unix.CAP_SETUID}, {"SETPCAP", unix.CAP_SETPCAP}, {"LINUX_IMMUTABLE", unix.CAP_LINUX_IMMUTABLE},
	{"NET_BIND_SERVICE", unix.CAP_NET_BIND_SERVICE}, {"NET_BROADCAST", unix.CAP_NET_BROADCAST},
	{"NET_ADMIN", unix.CAP_NET_ADMIN}, {"NET_RAW", unix.CAP_NET_RAW}, {"IPC_LOCK", unix.CAP_IPC_LOCK},
	{"IPC_OWNER", unix.CAP_IPC_OWNER}, {"SYS_CHROOT", unix.CAP_SYS_CHROOT}, {"SYS_PTRACE", unix.CAP_SYS_PTRACE},
	{"SYS_ADMIN", unix.CAP_SYS_ADMIN}, {"SYS_BOOT", unix.CAP_SYS_BOOT}, {"SYS_NICE", unix.CAP_SYS_NICE},
	{"SYS_RESOURCE", unix.CAP_SYS_RESOURCE}, {"SYS_TTY_CONFIG", unix.CAP_SYS_TTY_CONFIG}, {"MKNOD", unix.CAP_MKNOD},
	{"LEASE", unix.CAP_LEASE}, {"AUDIT_WRITE", unix.CAP_AUDIT_WRITE}, {"SETFCAP", unix.CAP_SETFCAP},
	{"PERFMON", unix.CAP_PERFMON}, {"BPF", unix.CAP_BPF},
}

// maskedUnits would act on the host's devices, modules or clock.
var maskedUnits = []string{
	"systemd-udevd.service", "systemd-udevd-control.socket", "systemd-udevd-kernel.socket", "systemd-udev-trigger.service",
	"systemd-modules-load.service", "modprobe@.service", "systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount",
	"sys-kernel-config.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount", "systemd-timesyncd.service", "fstrim.timer",
}

const dmiDir = "/sys/devices/virtual/dmi/id"

// hostFacts are what a node's runc configuration depends on.
type hostFacts struct {
	cgroupV1 bool
	dmi      bool
	// capabilities are those that this process can hand on.
	capabilities []string
	// sysctls are the entries of /proc/sys that no network namespace covers.
	sysctls []string
	// standIns are the keys of the sysctlStandIns that this kernel has.
	standIns []string
}

func inspectHost() hostFacts {
	_, err := os.Stat(dmiDir)
	h := hostFacts{cgroupV1: CgroupV1(), dmi: err == nil}
	for _, c := range capabilities {
		if held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, c.bit, 0, 0, 0); err == nil && held == 1 {
			h.capabilities = append(h.capabilities, "CAP_"+c.name)
		}
	}
	for _, s := range sysctlStandIns {
		if _, err := os.Stat("/proc/sys/" + s.key); err == nil {
			h.standIns = append(h.standIns, s.key)
		}
	}
	all, _ := filepath.Glob("/proc/sys/*")
	h.sysctls = slices.DeleteFunc(all, func(dir string) bool { return dir == "/proc/sys/net" })
	return h
}

func (c Config) runtimeSpec(h hostFacts, node lab.Spec, root, console, networkNamespace string) specs.Spec {
	args := []string{"/usr/bin/kiln-boot", "container-init"}
	if h.cgroupV1 {
		args = append(args, "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1", "systemd.unified_cgroup_hierarchy=0")
	}
	// runc refuses mounts inside /proc, so the node makes these itself.
	var hooks []specs.Hook
	for _, key := range h.standIns {
		hooks = append(hooks, specs.Hook{Path: "/usr/bin/mount", Args: []string{"mount", "--no-mtab", "--bind", standInDir + "/" + key, "/proc/sys/" + key}})
	}
	return specs.Spec{
		Version:  "1.0.2",
		Hostname: "localhost",
		Root:     &specs.Root{Path: root, Readonly: true},
		Process: &specs.Process{
			Args: args,
			Env:  []string{"container=kiln", "PATH=/usr/sbin:/usr/bin", "TERM=vt220"},
			Cwd:  "/",
			Capabilities: &specs.LinuxCapabilities{
				Bounding: h.capabilities, Effective: h.capabilities, Permitted: h.capabilities,
			},
		},
		Mounts: c.mounts(h, node.Dir, console),
		Hooks:  &specs.Hooks{StartContainer: hooks},
		Linux: &specs.Linux{
			CgroupsPath: c.cgroupsPath(node.Name, h.cgroupV1),
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.MountNamespace},
				{Type: specs.CgroupNamespace}, {Type: specs.NetworkNamespace, Path: networkNamespace},
			},
			// A privileged pod asks for every device, which its parent must then have.
			Resources: &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}},
			// The kubelet insists on /dev/kmsg. This one is /dev/null.
			Devices:       []specs.LinuxDevice{{Path: "/dev/kmsg", Type: "c", Major: 1, Minor: 3}},
			ReadonlyPaths: append([]string{"/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"}, h.sysctls...),
			MaskedPaths:   []string{"/proc/kcore", "/proc/swaps", "/sys/firmware"},
		},
	}
}

func (c Config) mounts(h hostFacts, dir, console string) []specs.Mount {
	virtual := func(kind, at string, options ...string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: at, Options: append(options, "nosuid")}
	}
	bind := func(from, at, mode string) specs.Mount {
		return specs.Mount{Type: "bind", Source: from, Destination: at, Options: []string{"bind", mode}}
	}
	list := []specs.Mount{
		virtual("proc", "/proc", "nodev", "noexec"),
		virtual("sysfs", "/sys", "nodev", "noexec", "ro"),
		virtual("cgroup", cgroupRoot, "nodev", "noexec", "rw"),
		virtual("tmpfs", "/dev", "mode=755", "size=4m"),
		virtual("devpts", "/dev/pts", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
		virtual("tmpfs", "/dev/shm", "nodev", "mode=1777"),
		virtual("mqueue", "/dev/mqueue", "nodev", "noexec"),
		virtual("tmpfs", "/run", "nodev", "mode=755"),
		bind(console, "/dev/console", "rw"),
		bind(filepath.Join(dir, stateFolder), "/var/lib/kiln-state", "rw"),
		bind(filepath.Join(dir, slotsFolder), slot.StandInDir, "rw"),
		bind(c.Root, slot.StandInRoot, "ro"),
		bind(filepath.Join(dir, sysctlFolder), standInDir, "rw"),
		bind(filepath.Join(dir, networkFile), "/run/systemd/network/00-kiln-lab.network", "ro"),
		bind(filepath.Join(dir, unitsFolder), "/run/systemd/system.control", "rw"),
	}
	if c.Bytecode != "" {
		list = append(list, bind(c.Bytecode, bytecodeDir, "rw"))
	}
	if h.dmi {
		// On a cloud's VM, the host's own would also send cloud-init to that cloud.
		list = append(list, bind(filepath.Join(dir, dmiFolder), dmiDir, "ro"))
	}
	return list
}
