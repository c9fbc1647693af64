package gate

import (
	"net/netip"
	"runtime"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

func TestSetTouchesOnlyItsOwnProgram(t *testing.T) {
	need.Root(t)
	runtime.LockOSThread() // The thread ends with the test, and so does its network.
	must.Do(unix.Unshare(unix.CLONE_NEWNET))
	const lo = 1
	set := func(name string, port uint16, indexes ...int) []link.AttachedProgram {
		must.Do(Gate{Name: name, Closed: []Target{{netip.MustParseAddr("192.0.2.1"), port, port}}}.Set(indexes...))
		return must.Get(link.QueryPrograms(link.QueryOptions{Target: lo, Attach: ebpf.AttachTCXEgress})).Programs
	}
	others := set("other", 80, lo)
	first := set("ours", 80, lo)
	if len(first) != 2 || first[1] != others[0] {
		t.Fatalf("%v does not put one before %v", first, others)
	}
	if again := set("ours", 80, lo); !slices.Equal(again, first) {
		t.Errorf("without a change, %v became %v", first, again)
	}
	if changed := set("ours", 81, lo); len(changed) != 2 || changed[0] == first[0] || changed[1] != others[0] {
		t.Errorf("with a change, %v became %v", first, changed)
	}
	if left := set("ours", 81); !slices.Equal(left, others) {
		t.Errorf("%v are left, want %v", left, others)
	}
}
