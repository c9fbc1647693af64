//go:build unix

package gobuild

import (
	"os/exec"
	"syscall"
)

// stopWithChildren ends the compilers too when the context does, since the go
// command leaves them running, and writing into a folder about to be removed.
func stopWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
