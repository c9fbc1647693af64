package vitals

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// Linux is this machine.
type Linux struct {
	units, pods survey
	clock       errorBound
}

// Look implements Machine.
func (l *Linux) Look() (v protocol.Vitals, err error) {
	var name unix.Utsname
	errName := unix.Uname(&name)
	v.Kernel, v.Clock = unix.ByteSliceToString(name.Release[:]), l.clockKeeper()
	mounts, errMounts := os.ReadFile("/proc/self/mountinfo")
	for _, d := range parseMounts(string(mounts)) {
		// It may have been unmounted meanwhile.
		if fs := (unix.Statfs_t{}); unix.Statfs(d.Path, &fs) == nil {
			d.Bytes, d.Used, d.InodesUsed = fs.Blocks*uint64(fs.Bsize), percent(fs.Blocks-fs.Bfree, fs.Bavail), percent(fs.Files-fs.Ffree, fs.Ffree)
			v.Disks = append(v.Disks, d)
		}
	}
	v.Addresses, err = addresses()
	return v, errors.Join(errName, errMounts, err)
}

func (l *Linux) clockKeeper() protocol.ClockKeeper {
	if host.InContainer() {
		return protocol.ClockHost
	}
	var timex unix.Timex
	if _, err := unix.Adjtimex(&timex); err == nil && l.clock.isKept(time.Duration(timex.Maxerror)*time.Microsecond) {
		return protocol.ClockTimeServer
	}
	return protocol.ClockNone
}

func addresses() (all []protocol.Address, err error) {
	list, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, a := range list {
		ip, _ := netip.AddrFromSlice(a.IP)
		// In IPVS mode, kube-proxy gives the machine every Service's address.
		if !ip.Unmap().IsGlobalUnicast() || a.Label == "kube-ipvs0" || len(all) == protocol.MaxAddresses {
			continue
		}
		if link, err := net.InterfaceByIndex(a.LinkIndex); err == nil {
			bits, _ := a.Mask.Size()
			all = append(all, protocol.Address{Interface: link.Name, Prefix: netip.PrefixFrom(ip.Unmap(), bits)})
		}
	}
	// Pods that come and go cut a listing short. The next one will do.
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		err = nil
	}
	return all, err
}

// survey spares an idle machine the programs that would only repeat their last answer.
type survey struct {
	signs []string
	// changed is when the signs last did.
	taken, changed time.Time
	programs       []health.Program
}

// take asks anew if the signs have changed, or anything is on the move.
func (s *survey) take(signs []string, ask func() ([]health.Program, error)) ([]health.Program, error) {
	moving := slices.ContainsFunc(s.programs, func(p health.Program) bool {
		// A container that ends again leaves no sign until the kubelet restarts it.
		restarted := p.Container != "" && p.Restarts > 0 && time.Since(s.changed) < 2*leastSteady
		return restarted || p.Starting || p.State == health.Ended || p.State == health.Failed
	})
	if !slices.Equal(signs, s.signs) {
		s.changed = time.Now()
	} else if !moving && time.Since(s.taken) < control.Resync {
		return s.programs, nil
	}
	programs, err := ask()
	if s.taken = (time.Time{}); err == nil {
		s.signs, s.taken, s.programs = signs, time.Now(), programs
	}
	return s.programs, err
}

// Programs implements Machine.
func (l *Linux) Programs(ctx context.Context, needed []string) ([]health.Program, error) {
	signs := slices.Clone(needed)
	// systemd changes this folder whenever a unit starts or stops.
	if dir, err := os.Stat("/run/systemd/units"); err == nil {
		signs = append(signs, dir.ModTime().String())
	}
	units, err := l.units.take(signs, func() ([]health.Program, error) {
		names, err := health.ListUnits(ctx, "failed", "running", "activating")
		if err != nil {
			return nil, err
		}
		names = append(names, needed...)
		slices.Sort(names)
		units, err := health.Units(ctx, slices.Compact(names))
		return slices.DeleteFunc(units, func(u health.Program) bool { return filepath.Ext(u.Name) != ".service" && u.State != health.Failed }), err
	})
	if !slices.ContainsFunc(units, func(u health.Program) bool { return u.Name == "containerd.service" && u.State == health.Running }) {
		return units, err
	}
	// Only the patterns could be wrong. Each run of a container has a log of its own.
	namespace := "kube-system"
	if manifests, _ := filepath.Glob("/etc/kubernetes/manifests/[^.]*"); manifests != nil {
		namespace = "*"
	}
	logs, _ := filepath.Glob("/var/log/pods/" + namespace + "_*/*/*.log")
	// A containerd that has just gone is named by the next look, and one that hangs by the kubelet.
	pods, _ := l.pods.take(logs, func() ([]health.Program, error) { return health.SystemPods(ctx) })
	return slices.Concat(units, pods), err
}

// LastError implements Machine.
func (*Linux) LastError(ctx context.Context, p health.Program) string { return p.LastError(ctx) }

// WorkingUnits names the units that run or have done their work, but for mounts, of which pods have many.
func WorkingUnits(ctx context.Context) ([]string, error) {
	names, err := health.ListUnits(ctx, "running", "exited", "listening", "waiting")
	if err != nil {
		return nil, err
	}
	units, err := health.Units(ctx, names)
	names = nil
	for _, u := range units {
		// One that is between two crashes does not work.
		if !u.Starting && (u.Restarts == 0 || uptime()-u.Began >= provenAgain) {
			names = append(names, u.Name)
		}
	}
	return names, err
}

// Objection is empty once none of the WorkingUnits of the old image speaks against the one on trial.
func Objection(ctx context.Context, worked []string) (string, error) {
	units, err := health.Units(ctx, worked)
	return objection(units, uptime(), func(u health.Program) string { return u.LastError(ctx) }), err
}

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Every kernel has that clock.
	return time.Duration(now.Nano())
}
