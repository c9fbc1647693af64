package early

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/node/internal/block"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/osimage"
)

const mediumMount = "/medium"

var errHoldsData = block.ErrHoldsData

// image is a raw disk, on the medium or in a registry.
type image interface {
	length() int64
	writeTo(s storage, diskSize int64) error
}

// installer writes an image to a disk.
type installer struct {
	con     console
	drivers *drivers
	// medium is unset when the image is in a registry.
	medium disk
	image  image
	slot   int64
}

// install returns only if the image cannot be had.
func install(con console, drivers *drivers, boot osimage.Boot, told osimage.Install) error {
	in := installer{con: con, drivers: drivers, slot: boot.Slot}
	var err error
	if told.Size == 0 || told.Registry.Image != "" {
		err = in.useRegistry(told.Registry)
	} else {
		err = in.useMedium(boot, told)
	}
	if err != nil {
		return err
	}
	answers := con.lines()
	if told.Disk != "" {
		err := in.unattended(told)
		if err == nil {
			// A restart would most likely run the installer again.
			con.say("powering off; remove the medium before the next start")
			halt(unix.LINUX_REBOOT_CMD_POWER_OFF)
		}
		if errors.Is(err, oci.ErrUnavailable) {
			return err // Nobody may be there to ask, and a restart tries again.
		}
		con.say("not installed: %v", err)
	}
	for err := in.converse(answers); err != nil; err = in.converse(answers) {
		con.say("not installed: %v", err)
	}
	in.ask(answers, "Remove the medium and press Enter to restart: ")
	halt(unix.LINUX_REBOOT_CMD_RESTART)
	return nil
}

func (in *installer) useMedium(boot osimage.Boot, told osimage.Install) error {
	if len(told.Registry.Key) > 0 {
		return errors.New("kiln.install.key verifies an image from a registry; add kiln.install.image, or leave the key out")
	}
	packed := packedImage{path: mediumMount + "/" + strings.ToLower(osimage.InstallerFile), sum: told.SHA256, size: told.Size}
	if err := in.mountMedium(); err != nil {
		return err
	}
	in.con.say("installer for image %.12s; checking the medium", boot.RootHash)
	in.image = packed
	return packed.verify()
}

func (in *installer) mountMedium() error {
	err := in.drivers.await(in.con, "the installer's medium", func() bool {
		disks := listDisks()
		i := slices.IndexFunc(disks, disk.isMedium)
		if i >= 0 {
			in.medium = disks[i]
		}
		return i >= 0
	})
	if err != nil {
		return err
	}
	in.drivers.load("isofs")
	return errors.Join(os.Mkdir(mediumMount, 0o755), mount(in.medium.path(), mediumMount, "iso9660", unix.MS_RDONLY, "norock,nojoliet"))
}

func (d disk) isMedium() bool {
	f, err := os.Open(d.path())
	if err != nil {
		return false
	}
	defer f.Close()
	descriptor := make([]byte, 72)
	_, err = f.ReadAt(descriptor, 16*2048)
	return err == nil && string(descriptor[1:6]) == "CD001" && strings.TrimSpace(string(descriptor[40:])) == osimage.InstallerVolume
}

func (in *installer) targets() []disk {
	return slices.DeleteFunc(listDisks(), func(d disk) bool {
		return d.name == in.medium.name || d.readOnly || strings.HasPrefix(d.name, "sr") || in.medium.name == "" && d.isMedium()
	})
}

func (in *installer) unattended(told osimage.Install) error {
	err := in.drivers.await(in.con, "the disk "+told.Disk, func() bool {
		return slices.ContainsFunc(listDisks(), func(d disk) bool { return d.answersTo(told.Disk) })
	})
	if err != nil {
		return err
	}
	d, err := pick(in.targets(), told.Disk)
	if err != nil {
		return err
	}
	if err = in.write(d, told.Wipe); errors.Is(err, errHoldsData) {
		return fmt.Errorf("%w; add kiln.install.wipe=yes to destroy it", err)
	}
	return err
}

func (in *installer) converse(answers <-chan string) error {
	var name string
	for name == "" {
		fmt.Fprintln(in.con, "\nDisks (press Enter to look again):")
		for _, d := range in.targets() {
			fmt.Fprintln(in.con, " ", d)
		}
		name = in.ask(answers, "Install to which disk? ")
	}
	d, err := pick(in.targets(), name)
	if err != nil {
		return err
	}
	err = in.write(d, false)
	if errors.Is(err, errHoldsData) && in.ask(answers, fmt.Sprintf("%v. Type wipe to destroy it all: ", err)) == "wipe" {
		return in.write(d, true)
	}
	return err
}

// ask goes on loading drivers while it waits, for a keyboard that is plugged in late.
func (in *installer) ask(answers <-chan string, question string) string {
	// What was typed before the question is no answer to it.
	for len(answers) > 0 {
		<-answers
	}
	for fmt.Fprint(in.con, question); ; in.drivers.probe() {
		select {
		case answer := <-answers:
			return answer
		case <-time.After(time.Second):
		}
	}
}

func (in *installer) write(d disk, wipe bool) error {
	if d.sector != osimage.SectorSize {
		return fmt.Errorf("the disk %s has sectors of %d bytes, and the image needs %d", d, d.sector, osimage.SectorSize)
	}
	if err := d.checkRoom(in.slot); err != nil {
		return err
	}
	f, err := os.OpenFile(d.path(), os.O_RDWR|os.O_EXCL, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if !wipe {
		if err := checkBlank(f, d.size); err != nil {
			return fmt.Errorf("the disk %s %w", d, err)
		}
	}
	in.con.say("writing %s to %s", gib(in.image.length()), d)
	if err := in.image.writeTo(f, d.size); err != nil {
		return fmt.Errorf("writing to %s: %w", d, err)
	}
	in.con.say("installed on %s", d)
	return nil
}

func (d disk) answersTo(name string) bool {
	return name == d.name || name == d.path() || name == d.serial && name != ""
}

// pick returns the one disk with a name or serial number.
func pick(disks []disk, name string) (disk, error) {
	switch named := slices.DeleteFunc(slices.Clone(disks), func(d disk) bool { return !d.answersTo(name) }); len(named) {
	case 1:
		return named[0], nil
	case 0:
		return disk{}, fmt.Errorf("%q is not a disk to install to; the choices are: %s", name, describe(disks))
	default:
		return disk{}, fmt.Errorf("%q could mean any of %s; give the device's name", name, describe(named))
	}
}

// lines returns what is typed on any of the terminals.
func (c console) lines() <-chan string {
	lines := make(chan string, 64)
	for _, t := range c.terminals {
		go func() {
			for r := bufio.NewReader(t); ; {
				line, err := r.ReadString('\n')
				if err == nil {
					lines <- strings.TrimSpace(line)
				} else {
					time.Sleep(time.Second) // Ctrl-D, or a port with nothing behind it.
				}
			}
		}()
	}
	return lines
}
