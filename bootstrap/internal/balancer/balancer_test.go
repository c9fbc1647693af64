package balancer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// rig is a balancer before servers that answer each line with their address.
type rig struct {
	*Balancer
	t      *testing.T
	front  string
	health sync.Map
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

func newRig(t *testing.T) *rig {
	l := listen(t)
	r := &rig{t: t, front: l.Addr().String()}
	r.Balancer = New(func(_ context.Context, address string) Health {
		h, _ := r.health.Load(address)
		return h.(Health)
	}, time.Millisecond)
	go func() { _ = r.Serve(t.Context(), l) }()
	return r
}

func (r *rig) server(h Health) net.Listener {
	l := listen(r.t)
	r.health.Store(l.Addr().String(), h)
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer c.Close()
				for lines := bufio.NewScanner(c); lines.Scan(); {
					fmt.Fprintln(c, l.Addr())
				}
			}()
		}
	}()
	return l
}

// use returns once every server's health has been recorded.
func (r *rig) use(servers ...net.Listener) {
	var addresses []string
	for _, s := range servers {
		addresses = append(addresses, s.Addr().String())
	}
	r.SetBackends(r.t.Context(), addresses)
	for _, address := range addresses {
		want, _ := r.health.Load(address)
		for got := Health(-1); got != want; time.Sleep(time.Millisecond) {
			r.mu.Lock()
			got = r.backends[address].health
			r.mu.Unlock()
		}
	}
}

func (r *rig) dial() net.Conn {
	c, err := net.Dial("tcp", r.front)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(20 * time.Second))
	return c
}

func (r *rig) expect(c net.Conn, want net.Listener) {
	r.t.Helper()
	var got string
	fmt.Fprintln(c, "who")
	if _, err := fmt.Fscanln(c, &got); err != nil || got != want.Addr().String() {
		r.t.Fatalf("reached %q (%v), want %s", got, err, want.Addr())
	}
}

func TestReadyBackendsComeFirst(t *testing.T) {
	r := newRig(t)
	ready := r.server(Ready)
	r.use(r.server(Silent), ready, r.server(Unready))
	for range 20 {
		r.expect(r.dial(), ready)
	}
}

func TestBackendThatRefusesIsPassedOver(t *testing.T) {
	r := newRig(t)
	gone, starting := r.server(Ready), r.server(Unready)
	r.use(gone, starting)
	gone.Close()
	r.expect(r.dial(), starting)
}

func TestDroppedBackendKeepsItsConnections(t *testing.T) {
	r := newRig(t)
	old, next := r.server(Ready), r.server(Ready)
	r.use(old)
	c := r.dial()
	r.expect(c, old)
	r.use(next)
	r.expect(r.dial(), next)
	r.expect(c, old)
}

func TestSilentBackendLosesItsConnections(t *testing.T) {
	r := newRig(t)
	dying := r.server(Ready)
	r.use(dying)
	c := r.dial()
	r.expect(c, dying)
	r.health.Store(dying.Addr().String(), Silent)
	r.use(dying, r.server(Ready))
	if _, err := io.ReadAll(c); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection to a silent backend stayed open")
	}
}

func TestHalfClosedClientGetsItsAnswer(t *testing.T) {
	r := newRig(t)
	s := r.server(Ready)
	r.use(s)
	c := r.dial()
	fmt.Fprintln(c, "who")
	_ = c.(*net.TCPConn).CloseWrite()
	if got, err := io.ReadAll(c); err != nil || string(got) != s.Addr().String()+"\n" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestOnlyBackendIsNotProbedOnceReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var probes atomic.Int32
		b := New(func(_ context.Context, address string) Health {
			if address == "first" && probes.Add(1) < 3 {
				return Unready
			}
			return Ready
		}, time.Second)
		b.SetBackends(t.Context(), []string{"first"})
		if time.Sleep(time.Minute + time.Millisecond); probes.Load() != 3 {
			t.Errorf("alone, it was probed %d times", probes.Load())
		}
		b.SetBackends(t.Context(), []string{"first", "second"})
		if time.Sleep(5 * time.Second); probes.Load() != 8 {
			t.Errorf("with a rival, it has been probed %d times", probes.Load())
		}
	})
}
