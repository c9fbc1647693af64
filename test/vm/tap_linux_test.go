//go:build vm

package vm

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/kiln/kiln/test/harness"
)

// tap is a port of a container lab's bridge, for one VM's cable at a time.
type tap struct {
	port  *os.File
	cable atomic.Pointer[net.Conn]
}

func openTap(t *testing.T, ns netns.NsHandle) *tap {
	link := &netlink.Tuntap{
		LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	link.Name = "vm"
	harness.Must(t, harness.Inside(ns, func() error {
		bridge, err := netlink.LinkByName("mainland")
		if err != nil {
			return err
		}
		link.MasterIndex = bridge.Attrs().Index
		if err := netlink.LinkAdd(link); err != nil {
			return err
		}
		return netlink.LinkSetUp(link)
	}))
	p := &tap{port: link.Fds[0]}
	t.Cleanup(func() { p.port.Close() })
	go func() {
		// QEMU's frames start with their length.
		for frame := make([]byte, 4+1<<16); ; {
			n, err := p.port.Read(frame[4:])
			if err != nil {
				return
			}
			binary.BigEndian.PutUint32(frame, uint32(n))
			if cable := p.cable.Load(); cable != nil {
				_, _ = (*cable).Write(frame[:4+n]) // A VM that is off loses it.
			}
		}
	}()
	return p
}

func (p *tap) plug(cable net.Conn) {
	p.cable.Store(&cable)
	go func() {
		defer cable.Close()
		r, frame := bufio.NewReader(cable), make([]byte, 1<<16)
		for size := uint32(0); binary.Read(r, binary.BigEndian, &size) == nil; {
			if _, err := io.ReadFull(r, frame[:size]); err != nil {
				return
			}
			_, _ = p.port.Write(frame[:size]) // So does a network.
		}
	}()
}
