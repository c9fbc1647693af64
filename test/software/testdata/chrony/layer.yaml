apiVersion: kiln/v1
packages: [chrony]
covers: [chrony]            # its install script is taken care of
without:
  "*": [time-daemon]        # for every package, ignore conflicts over time-daemon
users:
  - {name: _chrony, id: 700, home: /var/lib/chrony}
enable: [chrony.service]
mask: [systemd-timesyncd.service]
replaces: [network]         # overrides the layer that enables timesyncd
