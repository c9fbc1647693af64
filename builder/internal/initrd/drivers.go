package initrd

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/internal/kmod"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/layers/tree"
)

// required is what no node boots without, be it a module or built in.
var required = []string{"dm_verity", "squashfs", "ext4", "overlay"}

// wanted is taken where the kernel has it as a module.
var wanted = []string{
	// KVM, and NVMe.
	"virtio_pci", "virtio_mmio", "virtio_blk", "virtio_scsi", "virtio_rng", "nvme", "vmd",
	// Hyper-V, Xen and VMware.
	"hv_storvsc", "pci_hyperv", "xen_blkfront", "xen_scsifront", "vmw_pvscsi", "mptspi", "mptsas",
	// SATA, SCSI, and servers' RAID controllers.
	"ahci", "ahci_platform", "ata_piix", "ata_generic", "sd_mod",
	"mpt3sas", "mpi3mr", "megaraid_sas", "smartpqi", "hpsa", "aacraid",
	// USB, and the flash of small machines.
	"xhci_pci", "xhci_plat_hcd", "ehci_pci", "ohci_pci", "uhci_hcd", "usb_storage", "uas",
	"mmc_block", "sdhci_pci", "sdhci_acpi",
	// The installer's medium and keyboard.
	"sr_mod", "isofs", "usbhid", "hid_generic", "hyperv_keyboard",
	// dm-verity keeps for good the SHA-256 code that is best when it opens.
	"sha256_ssse3", "sha2_ce",
}

// choose returns the modules to take along, each after those that it needs.
func (c catalogue) choose(extra []string) ([]osimage.Driver, error) {
	for _, name := range required {
		if c.byName[name] == nil && !c.builtin[name] {
			return nil, fmt.Errorf("the kernel has no module %s, and a node cannot boot without it", name)
		}
	}
	drivers := c.gather(required, wanted, extra)
	for i, d := range drivers {
		drivers[i].Always = slices.Contains(extra, d.Name)
	}
	return drivers, nil
}

// resolve returns the modules that modprobe would load for some names, which may be aliases.
func (c catalogue) resolve(names []string) (modules []string) {
	for _, name := range names {
		if name = kmod.Name(name); c.byName[name] != nil {
			modules = append(modules, name)
			continue
		}
		for _, other := range slices.Sorted(maps.Keys(c.byName)) {
			if slices.ContainsFunc(c.byName[other].aliases, func(alias string) bool { return strings.ReplaceAll(alias, "-", "_") == name }) {
				modules = append(modules, other)
			}
		}
	}
	return modules
}

// firmware returns the files that drivers may ask for, as far as the root has them.
func (c catalogue) firmware(root *tree.Tree, drivers []osimage.Driver) ([]tree.Entry, error) {
	found := map[string]tree.Entry{}
	for _, d := range drivers {
		names, err := kmod.Firmware(c.byName[d.Name].content)
		if err != nil {
			return nil, fmt.Errorf("the kernel module %s: %w", d.Name, err)
		}
		for _, name := range names {
			if e, ok := root.Follow(path.Join("/usr", osimage.FirmwareDir, name)); ok && e.Kind != tree.Dir {
				found[name] = tree.Entry{Path: path.Join(osimage.FirmwareDir, name), Mode: 0o644, Content: e.Content}
			}
		}
	}
	return slices.Collect(maps.Values(found)), nil
}

// gather returns the named modules that the kernel has, each after those that it needs.
func (c catalogue) gather(lists ...[]string) []osimage.Driver {
	var drivers []osimage.Driver
	taken := map[string]bool{}
	var take func(names []string)
	take = func(names []string) {
		for _, name := range names {
			m := c.byName[name]
			if m == nil || taken[name] {
				continue
			}
			taken[name] = true
			take(m.after)
			drivers = append(drivers, osimage.Driver{Name: name, After: m.after, Devices: slices.DeleteFunc(slices.Clone(m.aliases), notDevice)})
		}
	}
	take(slices.Concat(lists...))
	return drivers
}

// notDevice tells aliases such as fs-ext4 from the patterns of a bus, such as pci:v*.
func notDevice(alias string) bool {
	return !strings.Contains(alias, ":") || strings.HasPrefix(alias, "devname:")
}
