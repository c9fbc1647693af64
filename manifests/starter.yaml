# A Kiln cluster. `kiln lab up` runs it on this machine, and
# `kiln config --explain` shows every setting with its default.
apiVersion: kiln/v1
name: demo

# What goes into the OS image. One image serves every role, and many clusters.
image:
  kubernetes: 1.37.2
  # With this layer the control planes host the rendezvous, through which machines
  # find each other. Others are iscsi, chrony and vip.
  layers: [rendezvous]
  # packages: [tcpdump]

cluster:
  # These must not overlap each other or the machines' own network.
  network:
    pods: 10.233.64.0/18
    services: 10.233.0.0/18
  node:
    # Public keys that may log in as the user kiln. Kiln itself needs none.
    sshKeys: []

# Outside the lab, say where the control planes will be. Then boot the machines
# and run `kiln up`.
# nodes:
#   cp1: {role: control-plane, ip: 192.0.2.11}

# To run `kiln serve` in place of that, say where machines reach it.
# rendezvous:
#   urls: ["https://192.0.2.10:7443"]

roles:
  control-plane: {count: 1}
  worker: {count: 2}
