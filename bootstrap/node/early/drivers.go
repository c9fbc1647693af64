package early

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/builder/osimage"
)

const (
	// deviceTimeout is generous because RAID controllers and USB hubs can be that slow.
	deviceTimeout = 120 * time.Second
	pollInterval  = 25 * time.Millisecond
)

// drivers loads the initrd's kernel modules, each once.
type drivers struct {
	all    []osimage.Driver
	insert func(name string) error
	// tried holds the names of modules, and the paths and modaliases of devices.
	tried    map[string]bool
	failures []error
	// lastNew is when a device last turned up.
	lastNew time.Time
}

func loadDrivers() (*drivers, error) {
	d := &drivers{insert: insertModule, tried: map[string]bool{}}
	return d, d.addList(osimage.DriversPath)
}

// addList must come before the first probe, which asks about each device only once.
func (d *drivers) addList(path string) error {
	var listed []osimage.Driver
	index, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(index, &listed)
	}
	if err != nil {
		return fmt.Errorf("reading the initrd's list of drivers: %w", err)
	}
	d.all = append(d.all, listed...)
	return nil
}

// load passes over a name that the initrd lacks, as the kernel may have it built
// in. A failure matters only if something is missing later, so it is kept until then.
func (d *drivers) load(names ...string) {
	for _, name := range names {
		i := slices.IndexFunc(d.all, func(m osimage.Driver) bool { return m.Name == name })
		if i < 0 || d.tried[name] {
			continue
		}
		d.tried[name] = true
		d.load(d.all[i].After...)
		if err := d.insert(name); err != nil {
			d.failures = append(d.failures, fmt.Errorf("the driver %s did not load: %w", name, err))
		}
	}
}

// loadFor loads the drivers of a device.
func (d *drivers) loadFor(modalias string) {
	if d.tried[modalias] {
		return
	}
	d.tried[modalias] = true
	// To the kernel a slash is a character like any other; to path.Match it is not.
	modalias = strings.ReplaceAll(modalias, "/", "_")
	matches := func(pattern string) bool {
		ok, _ := path.Match(strings.ReplaceAll(pattern, "/", "_"), modalias)
		return ok
	}
	for _, m := range d.all {
		if slices.ContainsFunc(m.Devices, matches) {
			d.load(m.Name)
		}
	}
}

// probe loads the drivers of all devices. A driver may bring further devices to light.
func (d *drivers) probe() {
	for _, m := range d.all {
		if m.Always {
			d.load(m.Name)
		}
	}
	devices, _ := filepath.Glob("/sys/bus/*/devices/*")
	disks, _ := filepath.Glob("/sys/block/*")
	for _, device := range slices.Concat([]string{"/sys/devices/system/cpu"}, devices, disks) {
		if !d.tried[device] {
			d.tried[device] = true
			d.loadFor(attribute(device + "/modalias"))
			d.lastNew = time.Now()
		}
	}
}

// settle waits until no more devices turn up. cloud-init looks for its seed disk
// once, before udev has loaded any driver.
func (d *drivers) settle() {
	quiet := 100 * time.Millisecond
	if hubs, _ := os.ReadDir("/sys/bus/usb/devices"); len(hubs) > 0 {
		quiet = 2 * time.Second // A USB disk is left alone for its first second.
	}
	limit := time.Now().Add(20 * time.Second)
	for d.probe(); time.Since(d.lastNew) < quiet && time.Now().Before(limit); d.probe() {
		time.Sleep(pollInterval)
	}
}

// await probes until found reports true.
func (d *drivers) await(con console, what string, found func() bool) error {
	start, told := time.Now(), false
	for d.probe(); !found(); d.probe() {
		if time.Since(start) > deviceTimeout {
			return d.explain(fmt.Errorf("%s did not appear in %.0f s; the disks are: %s. If it is not among them, the kernel has no driver for it: physical machines need the metal kernel, and image.kernel.drivers adds further drivers",
				what, deviceTimeout.Seconds(), describe(listDisks())))
		}
		if time.Since(start) > 15*time.Second && !told {
			con.say("waiting for %s", what)
			told = true
		}
		time.Sleep(pollInterval)
	}
	return nil
}

// explain adds the drivers that did not load to an error that they may have caused.
func (d *drivers) explain(err error) error {
	return errors.Join(append([]error{err}, d.failures...)...)
}

func insertModule(name string) error {
	f, err := os.Open(filepath.Join(filepath.Dir(osimage.DriversPath), name+".ko"))
	if err != nil {
		return err
	}
	defer f.Close()
	err = unix.FinitModule(int(f.Fd()), "", 0)
	if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ENODEV) {
		return nil // ENODEV: it is for other hardware.
	}
	return err
}
