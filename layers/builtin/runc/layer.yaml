apiVersion: kiln/v1
description: the default container runtime
packages: [runc]
# Examples and helpers of runc's own tests, at twice its size.
drop: [/usr/sbin/fs-idmap, /usr/sbin/pidfd-kill, /usr/sbin/recvtty, /usr/sbin/remap-rootfs, /usr/sbin/sd-helper, /usr/sbin/seccompagent]
