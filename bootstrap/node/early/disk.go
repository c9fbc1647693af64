package early

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/builder/osimage"
)

// disk is a whole block device, as sysfs describes it.
type disk struct {
	name          string
	size, sector  int64
	model, serial string
	readOnly      bool
}

func listDisks() []disk {
	var disks []disk
	entries, _ := os.ReadDir("/sys/block")
	for _, e := range entries {
		dir := "/sys/block/" + e.Name()
		d := disk{
			name: e.Name(), size: number(dir+"/size") * 512, sector: number(dir + "/queue/logical_block_size"),
			model: attribute(dir + "/device/model"), serial: serialNumber(dir), readOnly: number(dir+"/ro") == 1,
		}
		// Hidden devices are the single paths of an NVMe namespace.
		if d.size > 0 && d.sector > 0 && number(dir+"/hidden") == 0 {
			disks = append(disks, d)
		}
	}
	return disks
}

// serialNumber tries the places where virtio, NVMe and SCSI keep it.
func serialNumber(dir string) string {
	if serial := attribute(dir+"/serial") + attribute(dir+"/device/serial"); serial != "" {
		return serial
	}
	const pageHeader = 4
	page, _ := os.ReadFile(dir + "/device/vpd_pg80")
	return strings.Trim(string(page[min(pageHeader, len(page)):]), " \x00")
}

func number(path string) int64 {
	n, _ := strconv.ParseInt(attribute(path), 10, 64)
	return n
}

func (d disk) path() string { return "/dev/" + d.name }

func (d disk) String() string {
	facts := []string{gib(d.size)}
	if d.model != "" {
		facts = append(facts, d.model)
	}
	if d.serial != "" {
		facts = append(facts, "serial "+d.serial)
	}
	return fmt.Sprintf("%s (%s)", d.path(), strings.Join(facts, ", "))
}

func gib(size int64) string { return fmt.Sprintf("%.1f GiB", float64(size)/osimage.GiB) }

func describe(disks []disk) string {
	if len(disks) == 0 {
		return "none"
	}
	var names []string
	for _, d := range disks {
		names = append(names, d.String())
	}
	return strings.Join(names, ", ")
}

// partition returns the device of the partition at an index of the table.
func (d disk) partition(index int) string { return host.Partition(d.name, index) }

// bootDisk is a disk that holds the root.
type bootDisk struct {
	disk
	table osimage.Table
}

func findBootDisk(con console, drivers *drivers, root osimage.RootHash) (bootDisk, error) {
	var found []bootDisk
	err := drivers.await(con, "the disk with partition "+root.RootGUID().String(), func() bool {
		for _, d := range listDisks() {
			f, err := os.Open(d.path())
			if err != nil {
				continue
			}
			table, _ := osimage.ReadTable(f, d.size, d.sector)
			f.Close()
			if _, ok := table.Find(root.RootGUID()); ok {
				found = append(found, bootDisk{d, table})
			}
		}
		return len(found) > 0
	})
	if err != nil {
		return bootDisk{}, err
	}
	// A spare copy of the image must not take the place of the node's own disk.
	chosen := found[max(0, slices.IndexFunc(found, func(d bootDisk) bool { return stateIndex(d.table) >= 0 }))]
	if len(found) > 1 {
		con.say("%d disks hold this image; using %s", len(found), chosen)
	}
	return chosen, nil
}
