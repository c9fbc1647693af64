package harness

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// probeScript prints those of its arguments that answer. Each is HOST:PORT, or HOST:PORT/udp.
const probeScript = `
import socket, sys, threading
def probe(target):
    address, _, udp = target.partition("/")
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM if udp else socket.SOCK_STREAM) as s:
        s.settimeout(1.5)
        try:
            s.connect((host, int(port)))
            if udp:
                s.send(b"?")
                s.recv(1)
            sys.stdout.write(target + "\n")
        except OSError:
            pass
for target in sys.argv[1:]:
    threading.Thread(target=probe, args=[target]).start()
`

// Place is a container node's own network, or that of a pod on it.
type Place struct{ Node, Pod string }

// TryAt runs one of the node's programs in a place's network. It needs neither the API nor kiln-boot.
func (p *Project) TryAt(at Place, program ...string) Result {
	if at.Pod != "" {
		const enter = `pid=$(crictl inspect -o go-template --template '{{.info.pid}}' $(crictl ps -q --label io.kubernetes.pod.name="$0")) && exec nsenter -n -t "$pid" "$@"`
		program = append([]string{"sh", "-c", enter, at.Pod}, program...)
	}
	return p.TryExec(at.Node, program...)
}

// WantReach waits until, from a place, the open targets answer and at the same time the closed ones do not.
func (p *Project) WantReach(from Place, open, closed []string) {
	p.t.Helper()
	Eventually(p.t, 45*time.Second, fmt.Sprint("the connections from ", from), func() error {
		r := p.TryAt(from, slices.Concat([]string{"python3", "-c", probeScript}, open, closed)...)
		if got := slices.Sorted(strings.FieldsSeq(r.Stdout)); r.Err == nil && !slices.Equal(got, slices.Sorted(slices.Values(open))) {
			return fmt.Errorf("it reaches %q, and should reach %q and not %q", got, open, closed)
		}
		return r.Err
	})
}
