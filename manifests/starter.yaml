# A Kiln cluster. `kiln lab up` runs it on this machine, and
# `kiln config --explain` shows every setting with its default.
apiVersion: kiln/v1
name: demo

# What goes into the OS image. One image serves every role, and many clusters.
image:
  kubernetes: 1.37.2
  # layers: [iscsi]
  # packages: [tcpdump]

cluster:
  # These must not overlap each other or the machines' own network.
  network:
    pods: 10.233.64.0/18
    services: 10.233.0.0/18
  node:
    # Public keys that may log in as the user kiln. Kiln itself needs none.
    sshKeys: []

# Real machines find each other through the rendezvous; the lab supplies its own.
# Have the control planes host it: add rendezvous to image.layers, give their
# addresses, boot the machines and run `kiln up`.
# rendezvous:
#   hosted: true
#   urls: ["https://192.0.2.10:7443"]
# Without hosted, urls say where they reach a `kiln serve` of yours.

roles:
  control-plane: {count: 1}
  worker: {count: 2}
