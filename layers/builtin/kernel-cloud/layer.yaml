apiVersion: kiln/v1
description: Debian's kernel for virtual machines, and the boot loaders
packages: ["linux-image-cloud-${arch}", systemd-boot-efi]
packagesFor:
  amd64: [grub-pc-bin]
without:
  # Kiln runs none of GRUB's programs.
  grub-pc-bin: ["*"]
  # Kiln writes the initrd itself.
  linux-image-*: [initramfs-tools, linux-base]
covers: [linux-image-*]
# /boot/config-* stays, for kubeadm's preflight checks.
drop: [/boot/System.map-*, /usr/lib/linux-image-*]
