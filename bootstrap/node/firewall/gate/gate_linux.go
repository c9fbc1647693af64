// Package gate drops pods' connections as they leave by a link. It is for pod networks that
// route in eBPF: what they redirect from one link to another passes none of nftables' hooks.
package gate

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Gate holds back no packet of the machine's own, and no answer.
type Gate struct {
	// Name tells its programs from others. It has at most 15 letters and underscores.
	Name   string
	Closed []Target
	// Exempt are the sources that may pass.
	Exempt []netip.Addr
}

// Target is a range of TCP ports at an address.
type Target struct {
	Address     netip.Addr
	First, Last uint16
}

// Set puts the gate on the links with those indexes, and takes it off all others. It stays when the process ends.
func (g Gate) Set(indexes ...int) error {
	all, err := net.Interfaces()
	for _, l := range all {
		// Pods' links come and go.
		if failure := g.set(l, len(g.Closed) > 0 && slices.Contains(indexes, l.Index)); failure != nil && !errors.Is(failure, unix.ENODEV) {
			err = errors.Join(err, fmt.Errorf("setting the eBPF program %s on %s: %w", g.Name, l.Name, failure))
		}
	}
	return err
}

func (g Gate) set(l net.Interface, wanted bool) error {
	attached, err := link.QueryPrograms(link.QueryOptions{Target: l.Index, Attach: ebpf.AttachTCXEgress})
	if errors.Is(err, unix.EINVAL) {
		return nil // A Linux before 6.6, which only a container's host has.
	} else if err != nil {
		return err
	}
	var ours []*ebpf.Program
	for _, a := range attached.Programs {
		p, err := ebpf.NewProgramFromID(a.ID)
		if errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		defer p.Close()
		if describe(p).Name == g.Name {
			ours = append(ours, p)
		}
	}
	if wanted {
		p, err := g.loadFor(l)
		if err != nil {
			return err
		}
		defer p.Close()
		if len(ours) == 1 && describe(ours[0]).Tag == describe(p).Tag {
			return nil
		}
		// It goes before the pod network's programs, which masquerade, and before the old one is gone.
		if err := link.RawAttachProgram(link.RawAttachProgramOptions{Target: l.Index, Program: p, Attach: ebpf.AttachTCXEgress, Anchor: link.Head()}); err != nil {
			return err
		}
	}
	for _, p := range ours {
		err = errors.Join(err, link.RawDetachProgram(link.RawDetachProgramOptions{Target: l.Index, Program: p, Attach: ebpf.AttachTCXEgress}))
	}
	return err
}

// describe gives no name for a program that it cannot read, which is then none of ours.
func describe(p *ebpf.Program) *ebpf.ProgramInfo {
	info, _ := p.Info()
	return cmp.Or(info, &ebpf.ProgramInfo{})
}

// loadFor also exempts the link's addresses. What has one of those was masqueraded by nftables, which has judged it.
func (g Gate) loadFor(l net.Interface) (*ebpf.Program, error) {
	addresses, err := l.Addrs()
	if err != nil {
		return nil, err
	}
	g.Exempt = slices.Clone(g.Exempt)
	for _, a := range addresses {
		if p, err := netip.ParsePrefix(a.String()); err == nil {
			g.Exempt = append(g.Exempt, p.Addr())
		}
	}
	return g.load()
}

func (g Gate) load() (*ebpf.Program, error) {
	return ebpf.NewProgram(&ebpf.ProgramSpec{Name: g.Name, Type: ebpf.SchedCLS, Instructions: g.program()})
}
