apiVersion: kiln/v1
description: the iSCSI initiator, and what else Longhorn and many storage drivers call
packages: [cryptsetup-bin, curl, dmsetup, nfs-common, open-iscsi]
covers: [dmsetup, nfs-common, open-iscsi, rpcbind]
# As in the layer nfs. Neither runs until an NFSv3 mount starts it.
users:
  - {name: _rpc, id: 987, home: /run/rpcbind}
  - {name: statd, id: 986, home: /var/lib/nfs}
modes:
  /etc/iscsi/iscsid.conf: "0600"
owners:
  /var/lib/nfs/sm: statd
  /var/lib/nfs/sm.bak: statd
enable: [iscsid.service, iscsid.socket, open-iscsi.service]
