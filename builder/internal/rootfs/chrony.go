package rootfs

import (
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/layers/tree"
)

const chronyConf = "/etc/chrony/chrony.conf"

// openChrony has chrony read network.timeServers, whoever has written its configuration.
func openChrony(t *tree.Tree) error {
	if _, ok := t.Follow("/usr/sbin/chronyd"); !ok {
		return nil
	}
	// Without a file chrony would not start.
	e, text := file(chronyConf, nil), "driftfile /var/lib/chrony/chrony.drift\nmakestep 1 3\nrtcsync\n"
	if own, ok := t.Follow(chronyConf); ok {
		var err error
		if text, err = readText(t, chronyConf); err != nil || osimage.ReadsChronySources(text) {
			return err
		}
		e = own
		e.Kind, e.Target = tree.File, ""
	}
	e.Content = tree.Bytes([]byte(text + "\n# Added by Kiln, for network.timeServers.\nsourcedir " + osimage.ChronySources + "\n"))
	return t.Replace(e)
}
