package need

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"
)

var addresses atomic.Int64

// Address returns a loopback address for a server that starts later, or more than once. A port that the kernel
// chose could be given out again meanwhile, so this one is below its range, and a process gets each only once.
func Address() string {
	const first, count = 10000, 20000
	for range count {
		// Packages that are tested at once start far apart.
		port := first + (int64(os.Getpid())*7919+addresses.Add(1))%count
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			l.Close()
			return l.Addr().String()
		}
	}
	panic("no port is free on 127.0.0.1")
}
