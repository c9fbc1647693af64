package rootfs

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
)

func TestAnyChronyReadsTheTimeServers(t *testing.T) {
	const line = "sourcedir /etc/chrony/sources.d\n"
	for _, own := range []string{"", "server a", "# " + line, "sourcedir /etc/chrony/sources.dd\n", "rtcsync\r\n" + line} {
		in := Input{Packages: []debian.Unpacked{pkg("chrony", strs{"/usr/sbin/chronyd": ""})}}
		if own != "" {
			in.Layers = layers.Set{layer("mine", strs{chronyConf: own}, layers.Layer{})}
		}
		if got, _ := readText(mustBuild(t, in).Tree, chronyConf); !strings.HasPrefix(got, own) || strings.Count(got, "\n"+line) != 1 {
			t.Errorf("%q became %q", own, got)
		}
	}
	expect(t, mustBuild(t, Input{}).Tree, strs{chronyConf: "absent"})
}
