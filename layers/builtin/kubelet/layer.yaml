apiVersion: kiln/v1
description: the kubelet as a service, with the kernel settings that it needs
folders:
  - /etc/kubernetes/manifests
  - /var/lib/kubelet
  - /var/lib/kubelet-plugins/volume/exec
links:
  # Calico and FlexVolume drivers install themselves here.
  /usr/libexec/kubernetes/kubelet-plugins: ../../../var/lib/kubelet-plugins
