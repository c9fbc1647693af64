apiVersion: kiln/v1
description: Debian's kernel for physical machines, the processors' microcode, and the boot loader
packages: ["linux-image-${arch}", systemd-boot-efi, firmware-linux-free]
packagesFor:
  amd64: [intel-microcode, amd64-microcode]
without:
  # Kiln writes the initrd itself.
  linux-image-*: [initramfs-tools, linux-base]
  intel-microcode: [iucode-tool]
covers: [linux-image-*, firmware-linux-free, intel-microcode, amd64-microcode]
# /boot/config-* stays, for kubeadm's preflight checks.
drop: [/boot/System.map-*, /usr/lib/linux-image-*]
