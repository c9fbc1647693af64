package main

import (
	"fmt"
	"os"
	"runtime"

	"github.com/kiln/kiln/bootstrap/lab/container"
	"github.com/kiln/kiln/bootstrap/lab/vm"
)

func examineLab(stateDir string) []finding {
	const machines = "a lab in VMs"
	device, noKVM := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if noKVM == nil {
		device.Close()
	} else {
		noKVM = fmt.Errorf("%w; VMs are emulated, and slow, until virtualisation is on and you are in the group kvm", noKVM)
	}
	kvm := found("kvm", machines, "/dev/kvm opens; kiln lab up tests whether a VM boots on it", noKVM)
	if kvm.OK {
		kvm.verdict = "untried"
	}
	return []finding{
		found("qemu", machines, "with UEFI firmware, for "+runtime.GOARCH, vm.Available(runtime.GOARCH)),
		kvm,
		found("containers", "a lab in containers", "root and runc", container.Check(stateDir)),
	}
}
