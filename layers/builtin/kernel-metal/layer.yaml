apiVersion: kiln/v1
description: Debian's kernel for physical machines, the processors' microcode, and the boot loaders
packages: ["linux-image-${arch}", systemd-boot-efi, firmware-linux-free]
packagesFor:
  amd64: [grub-pc-bin, intel-microcode, amd64-microcode]
without:
  # Kiln runs none of GRUB's programs.
  grub-pc-bin: ["*"]
  # Kiln writes the initrd itself.
  linux-image-*: [initramfs-tools, linux-base]
  intel-microcode: [iucode-tool]
covers: [linux-image-*, firmware-linux-free, intel-microcode, amd64-microcode]
# /boot/config-* stays, for kubeadm's preflight checks.
drop: [/boot/System.map-*, /usr/lib/linux-image-*]
