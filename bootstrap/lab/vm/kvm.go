package vm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
)

// proofTime is several times what a working KVM needs, and about what emulation does.
const proofTime = 10 * time.Second

// ProveKVM boots a raw image under KVM as far as the initrd, and says why if that
// fails. Some hosts that are VMs themselves offer a KVM in which no stock kernel runs.
func ProveKVM(ctx context.Context, disk, arch string) error {
	if arch != runtime.GOARCH {
		return fmt.Errorf("the image is for %s and this machine is %s", arch, runtime.GOARCH)
	}
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	device.Close()
	dir, err := os.MkdirTemp("", "kiln-kvm-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	booted := errors.New("booted")
	m, err := qemu.Start(qemu.Config{
		Arch: arch, KVM: true, Dir: dir, CPUs: 2, MemoryMiB: 1024,
		Drives:  []qemu.Drive{{Path: disk, Throwaway: true}},
		Console: &watcher{want: []byte("kiln: "), found: func() { end(booted) }},
	})
	if err != nil {
		return err
	}
	go func() {
		end(fmt.Errorf("a test VM failed: %w", cmp.Or(m.Wait(), errors.New("the machine went off"))))
	}()
	defer time.AfterFunc(proofTime, func() { end(fmt.Errorf("a test VM did not reach the initrd in %s", proofTime)) }).Stop()
	<-ctx.Done()
	if err := m.PowerOff(); err != nil || errors.Is(context.Cause(ctx), booted) {
		return err
	}
	return context.Cause(ctx)
}

// watcher calls found when some text has been written to it.
type watcher struct {
	want, tail []byte
	found      func()
}

func (w *watcher) Write(p []byte) (int, error) {
	if w.tail = append(w.tail, p...); bytes.Contains(w.tail, w.want) {
		w.found()
	}
	w.tail = w.tail[max(0, len(w.tail)-len(w.want)):]
	return len(p), nil
}
