package vswitch

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"
)

const (
	ntpPort = 123
	ntpSize = 48
	// ntpEpoch is the seconds from 1900 to 1970.
	ntpEpoch = 2_208_988_800
)

// serveTime gives machines the host's time, since a closed network has no other. It returns when conn is closed.
func serveTime(conn net.PacketConn) {
	for request := make([]byte, mtu); ; {
		n, from, err := conn.ReadFrom(request)
		if errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) {
			return
		}
		if reply := answerNTP(request[:n], time.Now()); reply != nil {
			_, _ = conn.WriteTo(reply, from) // The machine will ask again.
		}
	}
}

// answerNTP is the server of RFC 4330. It returns nil for all but a client's request.
func answerNTP(request []byte, now time.Time) []byte {
	const (
		modeBits, versionBits = 0o07, 0o70
		client, server        = 3, 4
		// A high stratum has a machine prefer any real server.
		stratum = 10
		// precision is 2^-20 s, as a signed byte.
		precision = 256 - 20
	)
	if len(request) < ntpSize || request[0]&modeBits != client {
		return nil
	}
	reply := make([]byte, ntpSize)
	reply[0], reply[1], reply[2], reply[3] = request[0]&versionBits|server, stratum, request[2], precision
	copy(reply[12:], "LOCL")
	// The origin is when the client sent its request. The reference, receive and transmit times are all now.
	copy(reply[24:32], request[40:48])
	for _, at := range []int{16, 32, 40} {
		binary.BigEndian.PutUint64(reply[at:], uint64(now.Unix()+ntpEpoch)<<32|uint64(now.Nanosecond())<<32/uint64(time.Second))
	}
	return reply
}
