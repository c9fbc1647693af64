apiVersion: kiln/v1
description: mdadm, for data disks that are mirrored or striped
packages: [mdadm]
covers: [mdadm]
# kiln-boot assembles its own arrays. Assembling another's would write to its disks.
drop: [/usr/lib/udev/rules.d/64-md-raid-assembly.rules]
# kiln-boot reports a failed disk, and there is no mail.
mask: [mdmonitor.service]
