# What a lab of containers adds to the manual's values. Its nodes share this machine's kernel.
# Cilium waits for this label, which a node gets once the test has seen that it is confined.
nodeSelector: &confined {confined: "true"}
operator: {nodeSelector: *confined}
extraInitContainers:
  - name: settings-are-stand-ins
    image: quay.io/cilium/cilium:v1.20.6
    command: [sh, -exc, 'for f in unprivileged_bpf_disabled timer_migration; do stat -f -c %T /kernel/$f | grep -vx proc; done']
    volumeMounts: [{name: host-proc-sys-kernel, mountPath: /kernel}]
# No container node has SYS_MODULE or SYSLOG, and not every host can hand on SYS_RESOURCE.
securityContext:
  capabilities:
    ciliumAgent: [CHOWN, KILL, NET_ADMIN, NET_RAW, IPC_LOCK, SYS_ADMIN, DAC_OVERRIDE, FOWNER, SETGID, SETUID]
    cleanCiliumState: [NET_ADMIN, SYS_ADMIN]
