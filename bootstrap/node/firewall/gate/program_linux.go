package gate

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

const (
	// The verdicts. next leaves the packet to the link's other programs.
	next, drop = -1, 2
	// Fields of the kernel's __sk_buff.
	protocolField, cameFromField = 16, 36
	// Where the stack has copies of the IP header and of TCP's.
	ipHeader, tcpHeader = -40, -56

	packet, port = asm.R6, asm.R7
	// anyPort is that of a packet that hides its own, as a fragment does.
	anyPort = 1 << 16
)

// family is a version of IP.
type family struct {
	name                string
	bits                int
	etherType           uint16
	headerSize          int32
	source, destination int16
	// findTCP leaves the offset of TCP's header in R2, or jumps to "next" or to the family's name.
	findTCP asm.Instructions
}

var families = []family{
	{"ip", 32, unix.ETH_P_IP, 20, 12, 16, asm.Instructions{
		asm.LoadMem(asm.R0, asm.RFP, ipHeader+9, asm.Byte),
		asm.JNE.Imm(asm.R0, unix.IPPROTO_TCP, "next"),
		asm.LoadMem(asm.R0, asm.RFP, ipHeader+6, asm.Half),
		asm.JSet.Imm(asm.R0, onWire(unix.IP_MF|unix.IP_OFFMASK), "ip"),
		asm.LoadMem(asm.R2, asm.RFP, ipHeader, asm.Byte),
		asm.And.Imm(asm.R2, 0xf),
		asm.Mul.Imm(asm.R2, 4),
	}},
	{"ip6", 128, unix.ETH_P_IPV6, 40, 8, 24, asm.Instructions{
		asm.LoadMem(asm.R0, asm.RFP, ipHeader+6, asm.Byte),
		asm.JEq.Imm(asm.R0, unix.IPPROTO_UDP, "next"),
		asm.JEq.Imm(asm.R0, unix.IPPROTO_ICMPV6, "next"),
		asm.JNE.Imm(asm.R0, unix.IPPROTO_TCP, "ip6"),
		asm.Mov.Imm(asm.R2, 40),
	}},
}

func (g Gate) program() asm.Instructions {
	program := asm.Instructions{
		asm.Mov.Reg(packet, asm.R1),
		// What came from no link is the machine's own.
		asm.LoadMem(asm.R0, packet, cameFromField, asm.Word),
		asm.JEq.Imm(asm.R0, 0, "next"),
	}
	for _, f := range families {
		program = append(program, f.judge(g)...)
	}
	return append(program, asm.Mov.Imm(asm.R0, next).WithSymbol("next"), asm.Return())
}

// judge falls through for a packet of another family.
func (f family) judge(g Gate) asm.Instructions {
	barred, end := f.name+" barred", f.name+" end"
	var rules, exemptions asm.Instructions
	for i, t := range g.Closed {
		if other := fmt.Sprint(f.name, " rule ", i); t.Address.BitLen() == f.bits {
			rules = slices.Concat(rules, unless(f.destination, t.Address, other), asm.Instructions{
				asm.JEq.Imm(port, anyPort, barred),
				asm.JLT.Imm(port, int32(t.First), other),
				asm.JLE.Imm(port, int32(t.Last), barred),
				label(other),
			})
		}
	}
	if rules == nil {
		return nil // The kernel refuses code that nothing leads to.
	}
	for i, a := range g.Exempt {
		if other := fmt.Sprint(f.name, " source ", i); a.BitLen() == f.bits {
			exemptions = slices.Concat(exemptions, unless(f.source, a, other), asm.Instructions{asm.Ja.Label("next"), label(other)})
		}
	}
	const syn, ack = 0x02, 0x10
	return slices.Concat(
		asm.Instructions{
			asm.LoadMem(asm.R0, packet, protocolField, asm.Word),
			asm.JNE.Imm(asm.R0, onWire(f.etherType), end),
			asm.Mov.Imm(port, anyPort),
			asm.Mov.Imm(asm.R2, 0),
		},
		read(ipHeader, f.headerSize, "next"), f.findTCP, read(tcpHeader, 14, f.name),
		asm.Instructions{
			asm.LoadMem(asm.R0, asm.RFP, tcpHeader+13, asm.Byte),
			asm.And.Imm(asm.R0, syn|ack),
			asm.JNE.Imm(asm.R0, syn, "next"),
			asm.LoadMem(port, asm.RFP, tcpHeader+2, asm.Half),
			asm.HostTo(asm.BE, port, asm.Half),
			label(f.name),
		},
		rules, asm.Instructions{asm.Ja.Label("next"), label(barred)},
		exemptions, asm.Instructions{asm.Mov.Imm(asm.R0, drop), asm.Return(), label(end)},
	)
}

// read copies to the stack what is R2 bytes past the start of the IP header.
func read(to, size int32, failed string) asm.Instructions {
	return asm.Instructions{
		asm.Mov.Reg(asm.R1, packet),
		asm.Mov.Reg(asm.R3, asm.RFP),
		asm.Add.Imm(asm.R3, to),
		asm.Mov.Imm(asm.R4, size),
		asm.Mov.Imm(asm.R5, unix.BPF_HDR_START_NET),
		asm.FnSkbLoadBytesRelative.Call(),
		asm.JNE.Imm(asm.R0, 0, failed),
	}
}

// unless jumps if the IP header has another address at the offset.
func unless(offset int16, a netip.Addr, other string) (code asm.Instructions) {
	for word := range slices.Chunk(a.AsSlice(), 4) {
		code = append(code, asm.LoadMem(asm.R0, asm.RFP, ipHeader+offset, asm.Word), asm.JNE.Imm32(asm.R0, int32(binary.NativeEndian.Uint32(word)), other))
		offset += 4
	}
	return code
}

func label(name string) asm.Instruction { return asm.Mov.Imm(asm.R0, 0).WithSymbol(name) }

// onWire is what a register holds once it has loaded the number from a packet.
func onWire(n uint16) int32 {
	return int32(binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, n)))
}
