apiVersion: kiln/v1
description: containerd as a service
# containerd loads its default profile itself, and only where it finds the parser.
packages: [apparmor]
covers: [apparmor]
folders: [/etc/cni/net.d, /opt/cni/bin]
