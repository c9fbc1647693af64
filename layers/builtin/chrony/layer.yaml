apiVersion: kiln/v1
description: chrony, in place of systemd-timesyncd
packages: [chrony]
covers: [chrony]
users:
  - {name: _chrony, id: 980, home: /var/lib/chrony}
folders: [/var/lib/chrony]
copies:
  /etc/chrony/chrony.keys: /usr/share/chrony/chrony.keys
modes:
  /etc/chrony/chrony.keys: "0640"
  /var/lib/chrony: "0750"
owners:
  /etc/chrony/chrony.keys: root:_chrony
  /var/lib/chrony: _chrony
enable: [chrony.service, kiln-chrony-dhcp.path]
mask: [systemd-timesyncd.service]
replaces: [network]
