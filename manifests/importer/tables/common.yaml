# What all installers share. table.go explains the keys.
advice:
  addon: it is not built in; put its manifests or Helm chart in a folder, and list that in image.addons and cluster.addons
  storage: only NFS and local volumes are built in; bring a CSI driver as an add-on in image.addons
  ssh: Kiln never logs in to a machine; nodes dial out
  dialled: A machine with no address of its own in the input has the one that Ansible dialled as its ip. Remove any that is behind NAT.
  runtime: the runtime is the image's containerd
  packages: nothing is downloaded or installed on a machine; the image has it all, pinned in the lock
  paths: the image has a fixed layout
  pki: the rendezvous makes new keys and tokens; none is copied
  run: it steers a run of the installer, and Kiln has none
  pinned: the lock pins the release that Kiln is tested with; for another, see image.components
  cloud: "Kubernetes has no built-in cloud providers any more; set cluster.cloudProvider: external, and install the cloud's controller manager and CSI driver"
  network: "belongs to a pod network that Kiln does not install; set cluster.network.plugin: none, and give it to that network's chart; see docs/tasks/use-another-pod-network.md"
  builtin: "becomes Kiln's built-in pod network, which enforces NetworkPolicy and no other kind of policy. To keep it, set cluster.network.plugin: none and install it as an add-on, with the values in docs/tasks/use-another-pod-network.md"
  containerd: The container runtime is containerd, not Docker or CRI-O.
  port: The API servers listen on port 6443. Point any balancer's back ends there.
  flags: Kiln checks the names of flags, but copies their values as they are. A value that this Kubernetes refuses, such as an old gate in feature-gates, keeps its program from starting.
  layer: bring it in a layer of your own; see docs/reference/layers.md
  unknown: Kiln has no mapping for it; if it matters, look for its key in docs/reference/manifest.md, or pass it in a program's args or config

removedFlags: >-
  address admission-control allow-privileged-containers basic-auth-file cadvisor-port cloud-config cni-bin-dir cni-conf-dir
  container-runtime docker-endpoint dynamic-config-dir enable-swagger-ui experimental-cluster-signing-duration
  experimental-encryption-provider-config horizontal-pod-autoscaler-use-rest-clients image-pull-progress-deadline
  insecure-bind-address insecure-port keep-terminated-pod-volumes kubelet-https log-dir log-file logtostderr alsologtostderr
  network-plugin pod-eviction-timeout pod-infra-container-image service-account-api-audiences
