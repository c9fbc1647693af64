// Package disks finds, formats and mounts a machine's data disks. It writes only
// to a disk that is blank, or that it has marked as its own.
package disks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/firstboot"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// Disk is a whole block device, as lsblk describes it.
type Disk struct {
	Name      string `json:"name"`
	Type      string `json:"type"`
	Size      int64  `json:"size"`
	Sector    int64  `json:"log-sec"`
	ReadOnly  bool   `json:"ro"`
	Rotates   bool   `json:"rota"`
	Transport string `json:"tran"`
	Model     string `json:"model"`
	Serial    string `json:"serial"`
	WWN       string `json:"wwn"`

	// links are udev's.
	links  []string
	system bool
	// multipath says that the machine has the same disk under another name too.
	multipath bool
	mark      mark
	// unreadable is why nothing is known of what it holds.
	unreadable error
}

// notDrives are memory, or other programs' volumes.
var notDrives = regexp.MustCompile(`^(zram|ram|nbd|rbd|drbd|zd|ublk)`)

// List returns the disks that can be written, once udev has seen them all and the user-data has made its mounts.
func List(ctx context.Context) ([]Disk, error) {
	// sysfs would show the host's.
	if len(host.BelowVerity("/")) == 0 {
		return nil, errors.New("a container has no disks")
	}
	if err := firstboot.Await(ctx); err != nil {
		return nil, err
	}
	if err := host.Run(ctx, "udevadm", "settle"); err != nil {
		return nil, err
	}
	out, err := host.Command{Args: []string{"lsblk", "--json", "--bytes", "--nodeps", "--output", "NAME,TYPE,SIZE,LOG-SEC,RO,ROTA,TRAN,MODEL,SERIAL,WWN"}}.Output(ctx)
	if err != nil {
		return nil, err
	}
	disks, err := parseList(out)
	links, _ := filepath.Glob("/dev/disk/*/*") // The pattern is valid.
	for _, link := range links {
		target, _ := filepath.EvalSymlinks(link) // One that has just gone names no disk.
		if i := slices.IndexFunc(disks, func(d Disk) bool { return d.path() == target }); i >= 0 {
			disks[i].links = append(disks[i].links, link)
		}
	}
	return disks, err
}

func parseList(lsblk []byte) ([]Disk, error) {
	var list struct {
		Disks []Disk `json:"blockdevices"`
	}
	if err := json.Unmarshal(lsblk, &list); err != nil {
		return nil, fmt.Errorf("reading lsblk's list: %w", err)
	}
	return slices.DeleteFunc(list.Disks, func(d Disk) bool {
		return d.Type != "disk" || d.Size <= 0 || d.Sector <= 0 || d.ReadOnly || notDrives.MatchString(d.Name)
	}), nil
}

// look reads what each disk says of itself.
func look(disks []Disk) []Disk {
	for i := range disks {
		d := &disks[i]
		d.multipath = d.WWN != "" && len(where(disks, func(other Disk) bool { return other.WWN == d.WWN && other.Serial == d.Serial })) > 1
		f, err := os.Open(d.path())
		if d.unreadable = err; err == nil {
			d.unreadable = d.readMark(f)
			f.Close()
		}
	}
	return disks
}

func (d Disk) path() string { return "/dev/" + d.Name }

func (d Disk) partition() string { return host.Partition(d.Name, 0) }

func (d Disk) kind() string {
	switch {
	case strings.HasPrefix(d.Name, "nvme"):
		return "nvme"
	case d.Rotates:
		return "hdd"
	}
	return "ssd"
}

func (d Disk) matches(m manifests.DiskMatch) bool {
	fits := func(pattern string, values ...string) bool {
		return pattern == "" || slices.ContainsFunc(values, func(value string) bool {
			// In a model or a serial number, a slash is a character like any other.
			ok, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(strings.TrimSpace(value), "/", "\x00"))
			return ok && value != ""
		})
	}
	// A storage driver's new volume is blank too.
	if d.system || d.Transport == "iscsi" && m.Serial == "" && m.Path == "" {
		return false
	}
	return d.Size >= int64(m.MinSize) && (m.MaxSize == 0 || d.Size <= int64(m.MaxSize)) &&
		(m.Kind == "" || m.Kind == d.kind() || m.Kind == "ssd" && d.kind() == "nvme") &&
		fits(m.Model, d.Model) && fits(m.Serial, d.Serial) && fits(m.Path, append([]string{d.path()}, d.links...)...)
}

func (d Disk) String() string {
	facts := []string{fmt.Sprintf("%.1f GiB %s", float64(d.Size)/osimage.GiB, d.kind())}
	if model := strings.TrimSpace(d.Model); model != "" {
		facts = append(facts, model)
	}
	if d.Serial != "" {
		facts = append(facts, "serial "+d.Serial)
	}
	switch {
	case d.system:
		facts = append(facts, "the system's")
	case d.unreadable != nil:
		facts = append(facts, "unreadable")
	case d.mark.whole:
		facts = append(facts, "Kiln's disk "+d.mark.name)
	}
	return fmt.Sprintf("%s (%s)", d.path(), strings.Join(facts, ", "))
}

func describe(disks []Disk) string {
	if len(disks) == 0 {
		return "none"
	}
	var all []string
	for _, d := range disks {
		all = append(all, d.String())
	}
	return strings.Join(all, ", ")
}

func where(disks []Disk, keep func(Disk) bool) []Disk {
	return slices.DeleteFunc(slices.Clone(disks), func(d Disk) bool { return !keep(d) })
}
