apiVersion: kiln/v1
description: the tools for XFS on data disks
packages: [xfsprogs]
without:
  # Only xfs_scrub uses it, and it has 37 MiB.
  xfsprogs: [libicu*]
covers: [dmsetup, xfsprogs]
drop: [/usr/sbin/xfs_scrub*, /usr/libexec/xfsprogs, /usr/lib/systemd/system/*xfs_scrub*]
