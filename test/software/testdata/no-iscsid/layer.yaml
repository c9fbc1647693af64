apiVersion: kiln/v1
description: in a container iscsid fails, or holds the kubelet back until it times out
mask: [iscsid.service, iscsid.socket, open-iscsi.service]
replaces: [iscsi]
