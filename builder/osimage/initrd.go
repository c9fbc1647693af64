package osimage

// DriversPath is the initrd's list of its kernel modules: a JSON array of Driver.
// Each module lies beside it, as NAME.ko.
const DriversPath = "/drivers/index.json"

// NetworkDriversPath is a second such list, which only an installer's initrd has.
const NetworkDriversPath = "/drivers/network.json"

// MicrocodeDir is where the kernel looks in an initrd for the processor's microcode.
const MicrocodeDir = "/kernel"

// FirmwareDir holds the files that the initrd's drivers ask for.
const FirmwareDir = "/lib/firmware"

// Driver is a kernel module in the initrd.
type Driver struct {
	Name string `json:"name"`
	// After names the modules to load before it.
	After []string `json:"after,omitempty"`
	// Devices holds modalias patterns. A device that matches one loads the module.
	Devices []string `json:"devices,omitempty"`
	// Always loads it without waiting for such a device.
	Always bool `json:"always,omitempty"`
}
