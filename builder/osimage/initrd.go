package osimage

// DriversPath is the initrd's list of its kernel modules: a JSON array of Driver.
// Each module lies beside it, as NAME.ko.
const DriversPath = "/drivers/index.json"

// NetworkDriversPath is a second such list, which only an installer's initrd has.
const NetworkDriversPath = "/drivers/network.json"

// Driver is a kernel module in the initrd.
type Driver struct {
	Name string `json:"name"`
	// After names the modules to load before it.
	After []string `json:"after,omitempty"`
	// Devices holds modalias patterns. A device that matches one loads the module.
	Devices []string `json:"devices,omitempty"`
}
