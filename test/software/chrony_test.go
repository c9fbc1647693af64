//go:build cluster

package software

const chronySources = "chronyc -c sources | cut -d, -f3 | sort | xargs"

// own are the servers of the layer's own configuration.
func chronyFollowsTheManifest(n node, own string) {
	n.expect(chronySources, "127.0.0.2"+own)
	n.Run("apply", "--yes", "--timeout", "1m", "--set", "cluster.node.network.timeServers=[127.0.0.3,127.0.0.4]")
	n.expect(chronySources, "127.0.0.3 127.0.0.4"+own)
	// Bit 25 is CAP_SYS_TIME, which no process of a container node can gain.
	n.expect(`set -- $(grep CapBnd /proc/1/status); echo $((0x$2 >> 25 & 1))`, "0")
	n.expect("journalctl -b -u chrony | grep -m1 -o 'Disabled control of system clock'", "Disabled control of system clock")
}

// networkd lists a link's own servers where it lists those of a lease.
func chronyFollowsNetworkd(n node) {
	n.sh(`mkdir -p /run/systemd/network/00-kiln-lab.network.d && cd /run/systemd/network/00-kiln-lab.network.d &&
		printf '[Network]\nNTP=127.0.0.5\nKeepConfiguration=yes\n' >ntp.conf && networkctl reload`)
	n.expect(chronySources, "127.0.0.3 127.0.0.4 127.0.0.5")
}
