package container

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/payload"
)

// What a node's folder holds. All but the state and the slots is written afresh at each boot.
const (
	stateFolder  = "state"
	slotsFolder  = "slots"
	bootFolder   = "boot"
	sysctlFolder = bootFolder + "/sysctl"
	dmiFolder    = bootFolder + "/dmi"
	unitsFolder  = bootFolder + "/units"
	networkFile  = bootFolder + "/eth0.network"
	configFile   = bootFolder + "/config.json"
	pidFile      = bootFolder + "/pid"
)

const (
	standInDir  = "/run/kiln-lab/sysctl"
	bytecodeDir = "/run/kiln-lab/python"
	bootIDKey   = "kernel/random/boot_id"
)

// sysctlStandIns are plain files over settings of the whole host. The kubelet
// sets the first six, or refuses to start.
var sysctlStandIns = []struct{ key, value string }{
	{"vm/overcommit_memory", "1"},
	{"vm/panic_on_oom", "0"},
	{"kernel/panic", "10"},
	{"kernel/panic_on_oops", "1"},
	{"kernel/keys/root_maxkeys", "1000000"},
	{"kernel/keys/root_maxbytes", "25000000"},
	{bootIDKey, ""},
	// Cilium sets these through a hostPath, which runc makes writable again. The first would hold until the host's next boot.
	{"kernel/unprivileged_bpf_disabled", "2"},
	{"kernel/timer_migration", "1"},
}

// seedState makes a node's state, with its user-data where cloud-init looks
// first. A state that exists is the node's, and the host keeps out of it.
func seedState(node lab.Spec) error {
	state := filepath.Join(node.Dir, stateFolder)
	if _, err := os.Lstat(state); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	meta, err := payload.MetaData(node.UserData, payload.Meta{InstanceID: node.Name, Hostname: node.Name})
	if err != nil {
		return err
	}
	const seed = "var/lib/cloud/seed/nocloud/"
	next := state + ".new"
	files := map[string]string{
		seed + "user-data": string(node.UserData),
		seed + "meta-data": string(meta),
		// The lab's own file stands in for a DHCP server.
		seed + "network-config": `{"config": "disabled"}`,
	}
	if err := writeFiles(next, files, 0o600); err != nil {
		return err
	}
	return os.Rename(next, state)
}

func writeBootFiles(node lab.Spec, router netip.Prefix, config []byte) error {
	files := map[string]string{
		unitsFolder + "/cloud-init-main.service.d/60-lab.conf": "[Service]\nEnvironment=PYTHONPYCACHEPREFIX=" + bytecodeDir + "/%B\n",
		// The clock is the host's. With -x chrony only measures it, and needs no right to set it.
		unitsFolder + "/chrony.service.d/60-lab.conf": "[Unit]\nConditionCapability=\n[Service]\nExecStart=\nExecStart=!/usr/sbin/chronyd -x $DAEMON_OPTS\n",

		configFile:                  string(config),
		dmiFolder + "/product_uuid": node.UUID + "\n",
		networkFile: fmt.Sprintf("[Match]\nName=eth0\n\n[Network]\nAddress=%s\nGateway=%s\nDNS=%[2]s\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n",
			netip.PrefixFrom(node.Address, router.Bits()), router.Addr()),
	}
	for _, s := range sysctlStandIns {
		files[sysctlFolder+"/"+s.key] = cmp.Or(s.value, uuid.NewString()) + "\n"
	}
	for _, unit := range maskedUnits {
		files[unitsFolder+"/"+unit] = "" // To systemd an empty unit is a masked one.
	}
	return writeFiles(node.Dir, files, 0o644)
}

func writeFiles(dir string, files map[string]string, mode fs.FileMode) error {
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), mode); err != nil {
			return err
		}
	}
	return nil
}
