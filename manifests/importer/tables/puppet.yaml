# The puppetlabs kubernetes module. table.go explains the keys.
title: the kubernetes module
name: kubernetes
version: Kubernetes is %s; the data leaves the version to the module's release.
prefix: "kubernetes::"
include: [common]
hostname: [node_name, node_label]

defaults:
  container_runtime: docker
  service_cidr: 10.96.0.0/12

rules:
  - {vars: kubernetes_version, key: image.kubernetes, as: version}
  - {vars: kubernetes_cluster_name, key: name, as: name}

  # The network.
  - {vars: cni_network_provider cni_provider, if: "'calico' in value", key: cluster.network.plugin, value: "'builtin'", change: Calico <builtin>.}
  - {vars: cni_network_provider cni_provider, if: "'cilium' in value", key: cluster.network.plugin, value: "'builtin'", change: Cilium <builtin>.}
  - {vars: cni_network_provider cni_provider, if: "'flannel' in value", key: cluster.network.plugin, value: "'builtin'", change: Flannel <builtin>.}
  - {vars: cni_network_provider cni_provider, if: value, key: cluster.network.plugin, value: "'builtin'", change: The network plugin <builtin>.}
  - {vars: cni_network_provider cni_provider cni_network_preinstall cni_rbac_binding, unneeded: the built-in network needs no manifests}
  - {vars: cni_pod_cidr, key: cluster.network.pods}
  - {vars: service_cidr, key: cluster.network.services}
  - {vars: dns_domain, key: cluster.network.dnsDomain}
  - {vars: proxy_mode, if: "value in ['userspace', 'kernelspace']", unsupported: kube-proxy has no such mode on Linux any more; remove the key}
  - {vars: proxy_mode, key: cluster.kubeProxy.mode, value: "value or 'iptables'"}
  - {vars: conntrack_max_per_core, key: cluster.kubeProxy.config.conntrack.maxPerCore, as: number, default: 32768}
  - {vars: conntrack_min, key: cluster.kubeProxy.config.conntrack.min, as: number, default: 131072}
  - {vars: conntrack_tcp_wait_timeout, key: cluster.kubeProxy.config.conntrack.tcpCloseWaitTimeout, default: 1h0m0s}
  - {vars: conntrack_tcp_stablished_timeout, key: cluster.kubeProxy.config.conntrack.tcpEstablishedTimeout, default: 24h0m0s}
  - {vars: metrics_bind_address, key: cluster.kubeProxy.config.metricsBindAddress, default: 127.0.0.1}

  # Machines.
  - {vars: controller worker schedule_on_controller, read: nodes.*.role roles}
  - {vars: node_name node_label, read: nodes}
  - {vars: node_extra_taints, key: node.taints, as: taints}
  - {vars: api_server_count, if: "'' in control_planes", read: roles.control-plane.count}
  - {vars: api_server_count etcd_peers, unneeded: it follows from the list of machines}
  - {vars: etcd_initial_cluster, key: node, as: member}
  - {vars: etcd_ip, on: etcd, key: node, as: address}
  - {vars: kube_api_advertise_address, on: control-plane, key: node, as: address}
  - {vars: manage_etcd, if: value | bool, same: Kiln runs etcd}
  - {vars: manage_etcd, if: "true", unsupported: Kiln always runs etcd itself; give it machines with the role etcd}
  - {vars: disable_swap, key: node.kubelet.config.failSwapOn, as: bool, default: true}
  - {vars: manage_kernel_modules manage_sysctl_settings, if: value | bool, same: the image sets what Kubernetes needs}
  - {vars: manage_kernel_modules, key: image.withoutDefaults, value: "['modules']"}
  - {vars: manage_sysctl_settings, key: image.withoutDefaults, value: "['sysctl']"}
  - {vars: "::ntp::servers ::chrony::servers ::chrony::pools ::systemd::ntp_server", key: node.network.timeServers, as: timeServers}

  # The control plane.
  - vars: controller_address
    if: "value.split(':')[0] in control_planes or '//' ~ value.split(':')[0] ~ ':' in etcd_initial_cluster | default('') or control_planes | length == 1"
    unneeded: it is one control plane, and each node balances over all of them
  - {vars: controller_address, key: cluster.endpoint, value: "{'mode': 'external', 'address': value}"}
  - {vars: kube_api_bind_port, if: value | int == 6443, same: the port is 6443}
  - {vars: kube_api_bind_port, unsupported: the API servers always listen on 6443; put a balancer before them for another port, change: <port>}
  - {vars: apiserver_cert_extra_sans, key: cluster.apiServer.certSANs, as: list}
  - {vars: apiserver_extra_arguments, key: cluster.apiServer.args, as: flags}
  - {vars: controllermanager_extra_arguments, key: cluster.controllerManager.args, as: flags}
  - {vars: scheduler_extra_arguments, key: cluster.scheduler.args, as: flags}
  - {vars: "*_extra_volumes", unsupported: "put the files in cluster.apiServer.files, or mount a folder with kubeadm.patches"}
  - {vars: kubelet_extra_arguments, key: node.kubelet.args, as: flags}
  - {vars: kubelet_extra_config, key: node.kubelet.config}
  - {vars: feature_gates, key: cluster.featureGates, as: gates}
  - {vars: ignore_preflight_errors, key: node.kubeadm.ignorePreflightErrors, as: list}
  - {vars: kubeadm_extra_config skip_phases skip_phases_join, unsupported: "Kiln writes kubeadm's configuration and runs its phases; use the programs' args, cluster.kubeProxy or kubeadm.patches"}
  - {vars: etcd_compaction_retention, key: cluster.etcd.args.auto-compaction-retention, as: text}
  - {vars: etcd_compaction_method, key: cluster.etcd.args.auto-compaction-mode, default: periodic}
  - {vars: etcd_max_wals, key: cluster.etcd.args.max-wals, as: number, default: 5}
  - {vars: etcd_max_request_bytes, key: cluster.etcd.args.max-request-bytes, as: number, default: 1572864}
  - {vars: etcd_snapshot_count, key: cluster.etcd.args.snapshot-count, as: number}
  - {vars: etcd_listen_metric_urls, unsupported: give etcd's flag in cluster.etcd.args}
  - {vars: etcd_hostname etcd_initial_cluster_state etcd_discovery_srv, unneeded: the rendezvous introduces etcd's members to each other}
  - {vars: cloud_provider, if: value == 'external', key: cluster.cloudProvider}
  - {vars: cloud_provider cloud_config, unsupported: <cloud>}
  - {vars: install_dashboard, unsupported: <addon>}
  - {vars: dashboard_* kubernetes_dashboard_url, needs: install_dashboard, unsupported: <addon>}

  # The runtime, registries and the proxy.
  - {vars: container_runtime, if: value == 'cri_containerd', same: the runtime is containerd}
  - {vars: container_runtime, unneeded: <runtime>, change: <containerd>}
  - {vars: cgroup_driver, key: node.containerd.cgroupDriver, default: systemd}
  - {vars: containerd_sandbox_image, key: node.containerd.sandboxImage}
  - {vars: containerd_socket, key: node.containerd.socket, value: "value | replace('unix://', '')", default: /run/containerd/containerd.sock}
  - {vars: containerd_default_runtime_name, key: node.containerd.defaultRuntime, default: runc}
  - {vars: containerd_plugins_registry, key: cluster.registries, as: mirrors}
  - {vars: containerd_config_source containerd_config_template, unsupported: Kiln reads no Puppet file; put what differs in containerd.config}
  - {vars: docker_log_max_size, key: node.kubelet.config, value: "'max-size=' ~ value", as: dockerLogs}
  - {vars: docker_log_max_file, key: node.kubelet.config.containerLogMaxFiles, as: number, default: 5}
  - {vars: image_repository, if: "value in ['registry.k8s.io', 'k8s.gcr.io', 'gcr.io/google-containers', 'gcr.io/google_containers']", same: the images keep Kubernetes' own names}
  - {vars: image_repository, key: cluster.imageRepository}
  - {vars: http_proxy https_proxy, needs: "container_runtime_use_proxy | default(false) or kubelet_use_proxy", key: cluster.proxy, as: proxy}
  - {vars: no_proxy, needs: "container_runtime_use_proxy | default(false) or kubelet_use_proxy", key: cluster.proxy.noProxy, as: noProxy}
  - {vars: container_runtime_use_proxy kubelet_use_proxy, if: "value | bool and (http_proxy | default('') or https_proxy)", read: cluster.proxy}
  - {vars: container_runtime_use_proxy kubelet_use_proxy, unneeded: containerd and the kubelet share cluster.proxy}

  # What an image makes needless.
  - {vars: containerd_source, key: image.components.containerd, value: "{'url': value, 'sha256': containerd_archive_checksum}"}
  - {vars: etcd_source, key: image.components.etcd, value: "{'url': value, 'sha256': etcd_archive_checksum}"}
  - {vars: runc_source, key: image.components.runc, value: "{'url': value, 'sha256': runc_source_checksum}"}
  - {vars: containerd_archive_checksum, needs: containerd_source, read: image.components.containerd}
  - {vars: etcd_archive_checksum, needs: etcd_source, read: image.components.etcd}
  - {vars: runc_source_checksum, needs: runc_source, read: image.components.runc}
  - {vars: containerd_version etcd_version runc_version, unneeded: <pinned>}
  - {vars: delegated_pki, unsupported: the rendezvous makes the cluster's CAs; remove the key}
  - {vars: "*_crt *_key *_pub token discovery_token_hash discovery_file join_discovery_file ttl_duration", unneeded: <pki>}
  - {vars: "*_package_* *_install_method *_archive *_apt_* *_yum_* *_key_id *_key_source create_repos pin_packages", unneeded: <packages>}
  - {vars: docker_* manage_docker, unneeded: <runtime>}
  - {vars: config_file default_path environment tmp_directory etcd_data_dir, unneeded: <paths>}
  - {vars: wait_for_default_sa_*, unneeded: <run>}
  - {vars: "*", unsupported: <unknown>, if: "true"}
  - {vars: "::lookup_options", unneeded: it has merged the levels}
  - {vars: "::*", unneeded: it is not the kubernetes module's; bring what another module did in a layer of your own}
