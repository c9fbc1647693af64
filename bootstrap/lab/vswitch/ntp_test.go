package vswitch

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"testing"
	"time"
)

var ntpRequest = "\x23" + strings.Repeat("\x00", 39) + "my stamp"

func TestTheGatewayTellsTheTime(t *testing.T) {
	conn, err := newGuest(t, newSwitch(t, nil), 2).dialUDP(t.Context(), netip.AddrPortFrom(gateway.Addr(), ntpPort))
	must(t, err)
	defer conn.Close()
	before, reply := time.Now().Unix(), make([]byte, ntpSize)
	must(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, err = conn.Write([]byte(ntpRequest))
	must(t, err)
	_, err = conn.Read(reply)
	must(t, err)
	if told := int64(binary.BigEndian.Uint32(reply[40:]) - ntpEpoch); reply[0] != 0x24 || string(reply[24:32]) != "my stamp" || told < before || told > time.Now().Unix() {
		t.Errorf("% x", reply)
	}
}

func FuzzAnswerNTP(f *testing.F) {
	f.Add([]byte(ntpRequest))
	f.Fuzz(func(t *testing.T, request []byte) {
		if reply := answerNTP(request, time.Now()); len(reply) > len(request) || answerNTP(reply, time.Now()) != nil {
			t.Errorf("% x gets % x", request, reply)
		}
	})
}
