package manifests

import (
	"bytes"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

// UserData holds fragments of your own, each merged into the payload of its kind.
type UserData struct {
	// CloudInit is cloud-config to merge into user-data for cloud-init.
	CloudInit Object `json:"cloudInit,omitempty"`
	// Ignition is a config of spec 3.3 to merge into user-data for Ignition.
	Ignition Object `json:"ignition,omitempty"`
}

func (u UserData) merge(over UserData) UserData {
	return UserData{u.CloudInit.Add(over.CloudInit), u.Ignition.Add(over.Ignition)}
}

// Add returns o with above laid on it. Lists add up, less the items other than commands that o has already.
func (o Object) Add(above Object) Object {
	if len(above) == 0 {
		return maps.Clone(o)
	}
	merged := overlay(o, above)
	for key, top := range above {
		if a, b := asObject(o[key]), asObject(top); a != nil && b != nil {
			merged[key] = mustJSON(a.Add(b))
		} else if first, more := asList(o[key]), asList(top); first != nil && more != nil {
			merged[key] = mustJSON(addList(key, first, more))
		}
	}
	return merged
}

func addList(key string, first, more []json.RawMessage) []json.RawMessage {
	same := func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }
	switch {
	// An effective manifest's lists hold those below them already.
	case len(more) >= len(first) && slices.EqualFunc(first, more[:len(first)], same):
		return more
	// A command such as a reload is needed again after the ones that come between.
	case key == "runcmd" || key == "bootcmd":
		return append(first, more...)
	}
	return append(first, slices.DeleteFunc(more, func(item json.RawMessage) bool {
		return slices.ContainsFunc(first, func(have json.RawMessage) bool { return same(have, item) })
	})...)
}

// asList returns nil for JSON that is not a list.
func asList(raw json.RawMessage) (items []json.RawMessage) {
	_ = json.Unmarshal(raw, &items)
	return items
}

var (
	cloudDiskKeys   = []string{"device_aliases", "disk_setup", "fs_setup", "growpart", "mount_default_fields", "mounts", "resize_rootfs", "swap"}
	cloudModuleKeys = []string{"cloud_init_modules", "cloud_config_modules", "cloud_final_modules"}
	// cloudKeys are read by the modules that the layer cloud-init turns on.
	cloudKeys = []string{
		"allow_public_ssh_keys", "bootcmd", "create_hostname_file", "disable_root", "disable_root_opts", "fqdn", "groups", "hostname",
		"prefer_fqdn_over_hostname", "preserve_hostname", "random_seed", "runcmd", "ssh_authorized_keys", "ssh_deletekeys",
		"ssh_genkeytypes", "ssh_keys", "ssh_publish_hostkeys", "ssh_quiet_keygen", "users", "write_files",
	}
)

const imagesOwn = "disks and file systems are laid out by the image; remove this, and mount a data disk with a unit in a layer"

func (o Object) checkCloudConfig(r *report, accounts []string, p keyPath) {
	ownModules := slices.ContainsFunc(cloudModuleKeys, func(key string) bool { return o[key] != nil })
	for _, key := range sortedKeys(o) {
		switch {
		case slices.Contains(cloudDiskKeys, key):
			r.failKey(p.key(key), imagesOwn)
		case !ownModules && !slices.Contains(cloudKeys, key):
			r.failKey(p.key(key), "the image's cloud-init would ignore this; %s", suggest(key, cloudKeys))
		case slices.Contains([]string{"bootcmd", "runcmd", "ssh_authorized_keys", "users", "write_files"}, key) && asList(o[key]) == nil:
			r.fail(p.key(key), `takes a list; write each item on a line that begins with "- "`)
		}
	}
	r.checkFragmentFiles(o["write_files"], p.key("write_files"))
	for i, item := range asList(o["write_files"]) {
		asObject(item).checkCloudFile(r, accounts, p.key("write_files").index(i))
	}
	o.checkCloudCommands(r, p)
}

// checkIgnition leaves the rest to Ignition's own validator, in package payload.
func (o Object) checkIgnition(r *report, p keyPath) {
	storage, own := asObject(o["storage"]), asObject(o["ignition"])
	for _, key := range []string{"disks", "filesystems", "luks", "raid"} {
		if len(asList(storage[key])) > 0 {
			r.failKey(p.key("storage", key), imagesOwn)
		}
	}
	if len(asObject(o["kernelArguments"])) > 0 {
		r.failKey(p.key("kernelArguments"), "the kernel's command line is part of the image; use image.kernel.args")
	}
	if len(asObject(asObject(own["config"])["replace"])) > 0 {
		r.failKey(p.key("ignition", "config", "replace"), "would drop the ticket with which the machine joins; use merge")
	}
	if version := own["version"]; version != nil {
		checkChoice(r, p.key("ignition", "version"), strings.Trim(string(version), `"`), "a spec that the image's Ignition reads", "3.0.0", "3.1.0", "3.2.0", "3.3.0")
	}
	for _, key := range []string{"directories", "files", "links"} {
		r.checkFragmentFiles(storage[key], p.key("storage", key))
	}
}

// checkIgnitionModes refuses a mode that was meant as octal, since Ignition's are decimal.
func (o Object) checkIgnitionModes(r *report, p keyPath) {
	storage := asObject(o["storage"])
	for _, key := range []string{"directories", "files"} {
		for i, item := range asList(storage[key]) {
			mode, p := asObject(item)["mode"], p.key("storage", key).index(i).key("mode")
			text := strings.TrimPrefix(strings.Trim(string(mode), `"`), "0o")
			switch octal, err := strconv.ParseUint(text, 8, 12); {
			case err != nil:
			case mode[0] == '"':
				r.fail(p, "Ignition takes a mode as a decimal number, not as text; write %d for %04o", octal, octal)
			case meantAsOctal(text, octal):
				decimal, _ := strconv.Atoi(text)
				r.fail(p, "Ignition would read %s as a decimal number, which is the mode %04o; write %d for %04o", text, decimal, octal, octal)
			}
		}
	}
}

// meantAsOctal reports whether digits are a likely mode in octal, and an unlikely one in decimal.
func meantAsOctal(digits string, octal uint64) bool {
	likely := func(mode uint64) bool {
		owner, group, others := mode>>6&7, mode>>3&7, mode&7
		// Nothing is both sticky and setuid, and the sticky bit is for folders that can be written.
		sticky := mode&0o1000 != 0
		return mode <= 0o7777 && owner&4 != 0 && (group|others)&^owner == 0 && (!sticky || owner == 7 && mode < 0o4000) &&
			group&6 != 2 && (others&6 != 2 || sticky)
	}
	decimal, _ := strconv.ParseUint(digits, 10, 64)
	// 500 is 0764 in decimal, which is possible, but far rarer.
	return likely(octal) && (!likely(decimal) || decimal == 500)
}

// writableFolders are those of a node that its image does not fill.
var writableFolders = []string{"/etc", "/var", "/opt", "/home", "/root", "/run", "/tmp"}

func (r *report) checkFragmentFiles(files json.RawMessage, p keyPath) {
	for i, item := range asList(files) {
		switch name, p := path.Clean(asText(asObject(item)["path"])), p.index(i).key("path"); {
		case name == "/etc/kiln/ticket.json":
			r.fail(p, "is the file that Kiln's own user-data writes; choose another")
		case !slices.ContainsFunc(writableFolders, func(dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }):
			r.fail(p, "must be below %s, since the rest of a node is read-only; put other files in image.files", either(writableFolders))
		}
	}
}
