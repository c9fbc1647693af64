apiVersion: kiln/v1
description: containerd as a service
# containerd loads its default profile itself, and only where it finds the parser.
packages: [apparmor]
covers: [apparmor]
folders: [/etc/cni/net.d, /etc/containerd/conf.d, /opt/cni/bin, /var/lib/nvidia-toolkit]
links:
  # NVIDIA's operator installs its runtime here.
  /usr/local/nvidia: ../../var/lib/nvidia-toolkit
