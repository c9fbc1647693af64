// This stands in front of agnhost where the kernel has no SCTP sockets. It does the SCTP of agnhost's porter and connect
// on a raw socket: the handshake of RFC 9260, one message each way, and the shutdown. The rest goes to agnhost itself.
package main

import (
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

const agnhost = "/agnhost.upstream"

// The types of chunks.
const (
	data             = 0
	initiation       = 1
	initiationAck    = 2
	shutdown         = 7
	shutdownAck      = 8
	cookieEcho       = 10
	cookieAck        = 11
	shutdownComplete = 14
)

var order = binary.BigEndian

// packet has one chunk.
type packet struct {
	from, to uint16
	tag      uint32
	kind     byte
	value    []byte
}

func (p packet) send(c net.PacketConn, to net.Addr) {
	var flags byte
	if p.kind == data {
		flags = 3 // The first and the last fragment.
	}
	b := order.AppendUint32(order.AppendUint16(order.AppendUint16(nil, p.from), p.to), p.tag)
	b = order.AppendUint16(append(b, 0, 0, 0, 0, p.kind, flags), uint16(4+len(p.value)))
	b = append(append(b, p.value...), make([]byte, -len(p.value)&3)...)
	binary.LittleEndian.PutUint32(b[8:], crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
	if _, err := c.WriteTo(b, to); err != nil {
		log.Print(err)
	}
}

func receive(c net.PacketConn) (packet, net.Addr, error) {
	for b := make([]byte, 1500); ; {
		n, from, err := c.ReadFrom(b)
		if err != nil {
			return packet{}, nil, err
		}
		if n >= 16 {
			return packet{order.Uint16(b), order.Uint16(b[2:]), order.Uint32(b[4:]), b[12], b[16:n]}, from, nil
		}
	}
}

// offer is the value of an INIT or its answer: one stream each way, and a first sequence number of 1.
func offer(tag uint32) []byte {
	return append(order.AppendUint32(nil, tag), 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1)
}

func message(text string) []byte { return append([]byte{0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0}, text...) }

// serve takes its client's tag for its own, and so needs no state.
func serve(c net.PacketConn, ports []int) error {
	for {
		p, from, err := receive(c)
		if err != nil {
			return err
		}
		answer := packet{from: p.to, to: p.from, tag: p.tag}
		switch {
		case !slices.Contains(ports, int(p.to)):
			continue
		case p.kind == initiation:
			answer.tag = order.Uint32(p.value)
			answer.kind, answer.value = initiationAck, append(offer(answer.tag), 0, 7, 0, 8, 'k', 'i', 'l', 'n')
		case p.kind == cookieEcho:
			answer.kind = cookieAck
		case p.kind == data:
			answer.kind, answer.value = data, message("served")
		case p.kind == shutdown:
			answer.kind = shutdownAck
		default:
			continue
		}
		answer.send(c, from)
	}
}

func connect(c net.PacketConn, server *net.TCPAddr) error {
	port, tag, to := uint16(1024+rand.N(60000)), 1+rand.Uint32N(1<<31), &net.IPAddr{IP: server.IP}
	for _, step := range []struct {
		tag          uint32
		kind, answer byte
		value        []byte
	}{
		{0, initiation, initiationAck, offer(tag)},
		{tag, cookieEcho, cookieAck, []byte("kiln")},
		{tag, data, data, message("hostname")},
		{tag, shutdown, shutdownAck, []byte{0, 0, 0, 1}},
	} {
		packet{port, uint16(server.Port), step.tag, step.kind, step.value}.send(c, to)
		for answered := false; !answered; {
			p, from, err := receive(c)
			if err != nil {
				return err
			}
			answered = from.String() == to.String() && int(p.from) == server.Port && p.to == port && p.tag == tag && p.kind == step.answer
		}
	}
	packet{port, uint16(server.Port), tag, shutdownComplete, nil}.send(c, to)
	return nil
}

func main() {
	var ports []int
	rest := slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		number, found := strings.CutPrefix(name, "SERVE_SCTP_PORT_")
		if found {
			ports = append(ports, must(net.LookupPort("tcp", number)))
		}
		return found
	})
	switch {
	case slices.Contains(os.Args, "--protocol=sctp"):
		timeout := flag.Duration("timeout", 0, "")
		flag.String("protocol", "", "")
		c := must(net.ListenPacket("ip4:132", ""))
		err := errors.Join(flag.CommandLine.Parse(os.Args[3:]), c.SetDeadline(time.Now().Add(*timeout)))
		if err = errors.Join(err, connect(c, must(net.ResolveTCPAddr("tcp4", os.Args[2])))); err != nil {
			log.Fatal(err)
		}
	case len(ports) > 0 && os.Args[1] == "porter":
		go func() { log.Fatal(serve(must(net.ListenPacket("ip4:132", "")), ports)) }()
		porter := exec.Command(agnhost, os.Args[1:]...)
		porter.Env, porter.Stderr = rest, os.Stderr
		log.Fatal(porter.Run())
	default:
		log.Fatal(syscall.Exec(agnhost, os.Args, rest))
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
