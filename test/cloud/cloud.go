// Package cloud stands in for the platforms that Kiln's machines run on. Each gives a VM what the platform's documentation and cloud-init's
// source say it gets: SMBIOS values, a kind of disk, DHCP's habits, and a metadata service or a seed. All of that exists only on switches in this process.
package cloud

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/test/harness"
)

const metadataAddress = "169.254.169.254"

// Launch is what a user gives a platform.
type Launch struct {
	// Image is in the format that the platform takes. The machine may write to it.
	Image    string
	UserData string
}

// Instance is a machine that is yet to be powered on, and its platform.
type Instance struct {
	Config qemu.Config
	// Late makes the metadata service drop every connection.
	Late atomic.Bool

	t     *testing.T
	cards []*card
}

// Connect plugs in the machine that was started with Config.
func (i *Instance) Connect(m *qemu.Machine) {
	cables := []net.Conn{m.Cable, m.SecondCable}
	for n, c := range i.cards {
		c.plug(cables[n])
	}
}

// Extend joins the first card's network to another, by a cable like QEMU's.
func (i *Instance) Extend(cable net.Conn) { i.cards[0].network.Attach(cable, netip.Addr{}) }

// Relay stands for a machine at an address of the private network, with a server on loopback.
func (i *Instance) Relay(at, loopback string) {
	for _, n := range i.networks() {
		l := n.listen(at)
		go func() {
			for {
				inside, err := l.Accept()
				if err != nil {
					return
				}
				go relay(inside, loopback)
			}
		}()
	}
}

func relay(inside net.Conn, to string) {
	defer inside.Close()
	outside, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	go func() {
		defer outside.Close()
		_, _ = io.Copy(outside, inside)
	}()
	_, _ = io.Copy(inside, outside)
}

// serve answers HTTP on the first card's network.
func (i *Instance) serve(address string, h http.Handler) {
	server := &http.Server{ReadHeaderTimeout: 10 * time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if i.Late.Load() {
			panic(http.ErrAbortHandler)
		}
		h.ServeHTTP(w, r)
	})}
	l := i.cards[0].network.listen(address + ":80")
	go func() { _ = server.Serve(l) }()
	i.t.Cleanup(func() { server.Close() })
}

// files are texts by their paths.
type files map[string]string

func (f files) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if text, ok := f[strings.Trim(r.URL.Path, "/")]; ok {
		_, _ = io.WriteString(w, text)
	} else {
		http.NotFound(w, r)
	}
}

// withHeader refuses a request that lacks a header.
func withHeader(name, value string, refusal int, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(name) != value {
			http.Error(w, "the header "+name+" is missing", refusal)
			return
		}
		h.ServeHTTP(w, r)
	})
}

type object = map[string]any

func jsonOf(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	harness.Must(t, err)
	return string(text)
}
