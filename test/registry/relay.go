package registry

import (
	"io"
	"net"
	"time"
)

// Serve also offers the registry on a listener, until the test ends.
func (r *Registry) Serve(listener net.Listener) {
	r.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("unix", r.path("socket"))
			if err != nil {
				_ = client.Close()
				continue
			}
			go r.relay(client, server)
			go r.relay(server, client)
		}
	}()
}

func (r *Registry) relay(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(io.MultiWriter(meter{r}, to), from)
}

type meter struct{ *Registry }

func (m meter) Write(p []byte) (int, error) {
	m.mu.Lock()
	m.traffic += int64(len(p))
	dies := m.lethal > 0 && m.traffic >= m.lethal
	if m.expiring > 0 && m.traffic >= m.expiring {
		m.expiring, m.resume = 0, time.Now().Add(shortLife)
	}
	pause := time.Until(m.resume)
	m.mu.Unlock()
	time.Sleep(pause)
	if dies {
		m.Kill()
		return 0, net.ErrClosed
	}
	return len(p), nil
}

func (r *Registry) passed() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.traffic
}

// Traffic returns the bytes that pass in both directions while do runs, with those of TLS and HTTP.
func (r *Registry) Traffic(do func()) int64 {
	before := r.passed()
	do()
	return r.passed() - before
}

// Await returns once so many more bytes have passed.
func (r *Registry) Await(bytes int64) {
	for goal, deadline := r.passed()+bytes, time.Now().Add(5*time.Minute); r.passed() < goal; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("%d bytes did not pass the registry", bytes)
		}
	}
}

// KillAfter kills the registry once so many more bytes have passed.
func (r *Registry) KillAfter(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lethal = r.traffic + bytes
}
