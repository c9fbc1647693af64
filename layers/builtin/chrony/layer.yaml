apiVersion: kiln/v1
description: chrony, in place of systemd-timesyncd
packages: [chrony]
covers: [chrony]
users:
  - {name: _chrony, id: 980, home: /var/lib/chrony}
enable: [chrony.service, kiln-chrony-dhcp.path]
mask: [systemd-timesyncd.service]
replaces: [network]
