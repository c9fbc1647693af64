//go:build cluster

package lifecycle

import "strings"

// wantConfined is what an upgrade must bring to nodes that an earlier release set up.
func wantConfined(c cluster, names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.awaitText(nodes+name+"/proxy/configz", `"systemReserved":{"cpu":"`)
		c.awaitText(nodes+name, `"userNamespaces":true`)
		if got := c.Exec(name, "/sbin/apparmor_parser", "--version"); !strings.Contains(got, "AppArmor parser") {
			c.t.Errorf("%s has %q", name, got)
		}
		if got := c.Exec(name, "systemctl", "show", "--property", "ActiveState,Description", "kiln-containers"); !strings.Contains(got, "Leave Services") || !strings.Contains(got, "=active") {
			c.t.Errorf("%s would stay in its Services at a shutdown: %s", name, got)
		}
	}
}
