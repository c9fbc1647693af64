# shellcheck shell=sh

mkdir -p /run/chrony-dhcp
grep -s '^NTP=' /run/systemd/netif/state | cut -d= -f2 | tr ' ' '\n' | sed -n 's/..*/server & iburst/p' >/run/chrony-dhcp/networkd.sources
