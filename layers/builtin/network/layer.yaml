apiVersion: kiln/v1
description: DHCP on physical interfaces, names, time and the packet filter
packages: [iproute2, iptables, libnss-myhostname, netbase, nftables, systemd-resolved, systemd-timesyncd]
without:
  # Another time daemon takes timesyncd's place.
  "*": [time-daemon]
covers: [iproute2, iptables, libnss-myhostname, libtirpc3t64, netbase, nftables, systemd-resolved, systemd-timesyncd]
# These would claim interfaces by their names alone.
drop: [/usr/lib/systemd/network/80-*]
users:
  - {name: systemd-resolve, id: 990}
  - {name: systemd-timesync, id: 997}
links:
  /etc/resolv.conf: ../run/systemd/resolve/stub-resolv.conf
  /usr/sbin/ip6tables: xtables-nft-multi
  /usr/sbin/ip6tables-restore: xtables-nft-multi
  /usr/sbin/ip6tables-save: xtables-nft-multi
  /usr/sbin/iptables: xtables-nft-multi
  /usr/sbin/iptables-restore: xtables-nft-multi
  /usr/sbin/iptables-save: xtables-nft-multi
enable: [systemd-networkd.service, systemd-resolved.service, systemd-timesyncd.service]
