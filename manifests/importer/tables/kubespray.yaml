# Kubespray, from 2.15 on. table.go explains the keys.
title: Kubespray
name: kubespray
version: Kubernetes is %s; the inventory leaves the version to Kubespray's release.
include: [common, ansible]
groups: kube_control_plane kube_master kube-master kube_node kube-node etcd calico_rr calico-rr
hostname: [kube_override_hostname]
advice:
  bgp: the built-in load balancer announces only on layer 2; for BGP, bring MetalLB as an add-on of your own
  tuning: the built-in add-on has no such setting; to have it, bring the upstream chart as an add-on of your own

defaults:
  cluster_name: cluster.local
  dns_domain: "{{ cluster_name }}"
  kube_service_addresses: 10.233.0.0/18
  kube_service_subnets: "{{ kube_service_addresses }}"
  kube_pods_subnet: 10.233.64.0/18
  kube_service_addresses_ipv6: fd85:ee78:d8a6:8607::1000/116
  kube_pods_subnet_ipv6: fd85:ee78:d8a6:8607::1:0000/112
  kube_network_node_prefix_ipv6: 120
  ipv6_stack: "{{ enable_dual_stack_networks }}"
  enable_dual_stack_networks: false
  skydns_server: "{{ kube_service_addresses | ipaddr(3) | ipaddr('address') }}"
  kube_network_plugin: calico
  kube_proxy_mode: ipvs
  enable_nodelocaldns: true
  container_manager: containerd
  etcd_deployment_type: host
  kube_log_level: 2
  kube_encrypt_secret_data: false
  kube_apiserver_port: 6443
  coredns_k8s_external_zone: k8s_external.local
  kube_pod_security_default_enforce: baseline
  kube_pod_security_default_audit: restricted
  kube_pod_security_default_warn: restricted
  bin_dir: /usr/local/bin
  kube_config_dir: /etc/kubernetes

rules:
  - {vars: kube_version, key: image.kubernetes, as: version}

  # The pod network.
  - {vars: kube_network_plugin, if: "value in ['cni', 'none']", key: cluster.network.plugin, value: "'none'"}
  - vars: kube_network_plugin
    if: value == 'custom_cni'
    key: cluster.network.plugin
    value: "'none'"
    change: Kiln does not install your pod network. Nodes are not Ready until you install it; see docs/tasks/use-another-pod-network.md.
  - {vars: kube_network_plugin, if: value == 'calico', key: cluster.network.plugin, value: "'builtin'", change: Calico <builtin>.}
  - {vars: kube_network_plugin, if: value == 'cilium', key: cluster.network.plugin, value: "'builtin'", change: Cilium <builtin>.}
  - {vars: kube_network_plugin, if: value == 'flannel', key: cluster.network.plugin, value: "'builtin'", change: Flannel <builtin>.}
  - {vars: kube_network_plugin, key: cluster.network.plugin, value: "'builtin' if value else ''", change: The network plugin <builtin>.}
  - {vars: kube_pods_subnet, key: cluster.network.pods}
  - {vars: kube_service_addresses, key: cluster.network.services}
  - {vars: kube_network_node_prefix, key: cluster.network.nodePrefix, as: number}
  - {vars: ipv4_stack, if: not value | bool, unsupported: "Kiln's clusters always have IPv4, so this one is dual stack; give the machines IPv4 addresses"}
  - {vars: ipv4_stack, same: IPv4 is always on}
  - {vars: ipv6_stack enable_dual_stack_networks, if: value | bool, read: cluster.network.ipv6}
  - {vars: ipv6_stack enable_dual_stack_networks, if: not value | bool, same: IPv6 is off}
  - {vars: kube_pods_subnet_ipv6, needs: ipv6_stack, key: cluster.network.ipv6.pods, as: range6}
  - {vars: kube_service_addresses_ipv6, needs: ipv6_stack, key: cluster.network.ipv6.services, as: range6}
  - vars: kube_network_node_prefix_ipv6
    needs: ipv6_stack
    key: cluster.network.ipv6.nodePrefix
    as: number
  - {vars: kube_service_subnets kube_pods_subnets kube_apiserver_ip, unneeded: it follows from the ranges}
  - {vars: calico_cni_name calico_pool_blocksize calico_version cilium_version flannel_version cni_version, unneeded: the built-in network needs none}
  - {vars: calico_* ipip ipip_mode typha_* peer_with_* peers global_as_num local_as nat_outgoing* cluster_id, needs: kube_network_plugin == 'calico', unsupported: <network>}
  - {vars: cilium_*, needs: kube_network_plugin == 'cilium', unsupported: <network>}
  - {vars: flannel_interface, needs: kube_network_plugin == 'flannel', unsupported: "pod traffic uses the node's own address; choose its link with ipFrom.interface"}
  - {vars: flannel_*, needs: kube_network_plugin == 'flannel', unsupported: <network>}
  - {vars: canal_*, needs: kube_network_plugin == 'canal', unsupported: <network>}
  - {vars: weave_*, needs: kube_network_plugin == 'weave', unsupported: <network>}
  - {vars: kube_ovn_*, needs: kube_network_plugin == 'kube-ovn', unsupported: <network>}
  - {vars: kube_router_*, needs: kube_network_plugin == 'kube-router', unsupported: <network>}
  - {vars: macvlan_* enable_nat_default_gateway, needs: kube_network_plugin == 'macvlan', unsupported: <network>}
  - {vars: custom_cni_*, needs: kube_network_plugin == 'custom_cni', unsupported: <addon>}
  - {vars: enable_network_policy, unsupported: <network>}

  # Machines.
  - {vars: ip, key: node, as: address}
  - {vars: access_ip, if: "value == ip | default(ansible_host)", unneeded: it is the machine's own address}
  - {vars: access_ip, if: "inventory_hostname not in groups.kube_control_plane", unsupported: "only an API server can be reached through NAT; give the machines a network in which they reach each other's ip"}
  - {vars: access_ip, key: node.accessIP}
  - {vars: ip6 access_ip6, unsupported: a node finds its IPv6 address itself; remove the variable}
  - {vars: kube_override_hostname, read: nodes}
  - {vars: node_labels, key: node.labels, as: labels}
  - {vars: node_taints, key: node.taints, as: list}
  - {vars: etcd_member_name, unneeded: a member is named after its machine}
  - {vars: nameservers, key: node.network.nameservers, as: list}
  - {vars: searchdomains, key: node.network.searchDomains, as: list}
  - {vars: ntp_enabled, same: the image always keeps its time}
  - {vars: ntp_servers, needs: ntp_enabled | bool and ntp_manage_config | bool, key: node.network.timeServers, as: timeServers}
  - {vars: ntp_*, unneeded: the image keeps UTC with systemd-timesyncd}
  - {vars: additional_sysctl, key: image.sysctl, as: sysctls}
  - {vars: preinstall_selinux_state, unneeded: the image has no SELinux}

  # Names and DNS.
  - {vars: cluster_name, if: value == 'cluster.local', same: it is the DNS domain}
  - {vars: cluster_name, key: name, as: name}
  - {vars: dns_domain, key: cluster.network.dnsDomain}
  - {vars: skydns_server, key: cluster.dns.address}
  - {vars: skydns_server_secondary, unneeded: one Service stands before all of CoreDNS's pods}
  - {vars: upstream_dns_servers, key: cluster.dns.upstreams, as: list}
  - {vars: dns_etchosts, key: cluster.dns.hosts, as: etcHosts}
  - {vars: enable_coredns_k8s_external, if: value | bool, read: cluster.dns.externalZone}
  - {vars: enable_coredns_k8s_external, if: not value | bool, same: there is no external zone}
  - {vars: coredns_k8s_external_zone, needs: enable_coredns_k8s_external, key: cluster.dns.externalZone}
  - {vars: enable_coredns_k8s_endpoint_pod_names, key: cluster.dns.endpointPodNames, as: bool, default: false}
  - {vars: dns_mode, if: "value in ['coredns', 'coredns_dual']", same: Kiln runs CoreDNS}
  - {vars: dns_mode manual_dns_server, unsupported: "Kiln always runs CoreDNS; to point pods elsewhere, set clusterDNS in kubelet.config"}
  - vars: enable_nodelocaldns
    if: value | bool
    unsupported: Kiln has no node-local DNS cache; pods ask CoreDNS, and you can apply Kubernetes' nodelocaldns manifest
    change: There is no node-local DNS cache. Pods ask CoreDNS.
  - {vars: enable_nodelocaldns enable_nodelocaldns_secondary enable_dns_autoscaler, unsupported: <addon>}
  - {vars: nodelocaldns_external_zones coredns_external_zones coredns_additional_configs coredns_rewrite_block, unsupported: Kiln writes the Corefile; forward to a resolver that knows these zones with cluster.dns.upstreams}
  - {vars: nodelocaldns_*, unneeded: there is no node-local DNS cache}
  - {vars: coredns_kubernetes_extra_* dns_upstream_forward_extra_opts, unsupported: edit the ConfigMap coredns once the cluster is up}
  - {vars: ndots resolvconf_mode remove_default_searchdomains disable_host_nameservers dns_attempts dns_timeout dns_late, unneeded: machines do not use the cluster's DNS}

  # The endpoint.
  - {vars: kube_apiserver_port, if: value | int == 6443, same: the port is 6443}
  - {vars: kube_apiserver_port, unsupported: the API servers always listen on 6443; put a balancer before them for another port, change: <port>}
  - {vars: loadbalancer_apiserver, if: "kube_vip_enabled | bool and kube_vip_controlplane_enabled | bool", unneeded: the virtual IP is the endpoint}
  - vars: loadbalancer_apiserver
    key: cluster.endpoint
    value: "{'mode': 'external', 'address': value.address ~ ':' ~ value.port | default(6443)}"
  - {vars: apiserver_loadbalancer_domain_name, key: cluster.apiServer.certSANs, as: list}
  - {vars: supplementary_addresses_in_ssl_keys, key: cluster.apiServer.certSANs, as: list}
  - {vars: loadbalancer_apiserver_localhost, if: value | bool, same: each node has a balancer on its loopback}
  - {vars: loadbalancer_apiserver_* use_localhost_as_kubeapi_loadbalancer nginx_* haproxy_*, unneeded: each node has Kiln's own balancer on its loopback}
  - vars: kube_vip_address
    needs: kube_vip_enabled | bool and kube_vip_controlplane_enabled | bool
    key: cluster.endpoint
    value: "{'mode': 'vip', 'address': value}"
    also: [{key: image.layers, value: "['vip']"}]
  - {vars: kube_vip_enabled kube_vip_controlplane_enabled, if: kube_vip_enabled | bool and kube_vip_controlplane_enabled | bool, read: cluster.endpoint}
  - {vars: kube_vip_enabled, unsupported: <addon>}
  - {vars: kube_vip_services_* kube_vip_bgp*, needs: kube_vip_enabled, unsupported: <addon>}
  - {vars: kube_vip_*, unneeded: keepalived holds the virtual IP}

  # kube-proxy.
  - {vars: kube_proxy_mode kube_proxy_strict_arp kube_proxy_scheduler kube_proxy_masquerade_all kube_proxy_metrics_bind_address, if: kube_proxy_remove, unneeded: kube-proxy is removed}
  - {vars: kube_proxy_mode, key: cluster.kubeProxy.mode}
  - vars: kube_proxy_remove
    if: value | bool
    unsupported: "the built-in network needs kube-proxy; with a network that replaces it, set cluster.kubeProxy.mode: none"
  - {vars: kube_proxy_remove, same: kube-proxy runs}
  - {vars: kube_proxy_strict_arp, needs: kube_proxy_mode == 'ipvs', key: cluster.kubeProxy.config.ipvs.strictARP, as: bool, default: false}
  - {vars: kube_proxy_scheduler, needs: kube_proxy_mode == 'ipvs', key: cluster.kubeProxy.config.ipvs.scheduler, default: rr}
  - {vars: kube_proxy_masquerade_all, if: kube_proxy_mode == 'nftables', key: cluster.kubeProxy.config.nftables.masqueradeAll, as: bool, default: false}
  - {vars: kube_proxy_masquerade_all, key: cluster.kubeProxy.config.iptables.masqueradeAll, as: bool, default: false}
  - {vars: kube_proxy_metrics_bind_address, key: cluster.kubeProxy.config.metricsBindAddress, default: "127.0.0.1:10249"}
  - {vars: kube_proxy_nodeport_addresses, key: cluster.kubeProxy.config.nodePortAddresses, as: list}
  - {vars: kube_proxy_*, if: "true", unsupported: set its field in cluster.kubeProxy.config}

  # The API server.
  - {vars: authorization_modes, key: cluster.apiServer.authorizationModes, as: list, default: [Node, RBAC]}
  - vars: kube_encrypt_secret_data
    if: not value | bool
    key: cluster.apiServer.encryption.provider
    value: "'none'"
    change: Secrets stay unencrypted in etcd, as Kubespray had them. Remove cluster.apiServer.encryption to encrypt them.
  - {vars: kube_encrypt_secret_data, key: cluster.apiServer.encryption.provider, value: "'secretbox' if value | bool else 'none'"}
  - {vars: kube_encryption_resources, needs: kube_encrypt_secret_data, key: cluster.apiServer.encryption.resources, as: list, default: [secrets]}
  - {vars: kube_encryption_algorithm, if: value == 'secretbox', same: Kiln encrypts with secretbox}
  - {vars: kube_encryption_algorithm, needs: kube_encrypt_secret_data, unsupported: Kiln encrypts with secretbox; remove the variable}
  - {vars: kubernetes_audit, key: cluster.apiServer.audit.enabled, as: bool, default: false}
  - {vars: audit_log_path, needs: kubernetes_audit, key: cluster.apiServer.audit.path}
  - {vars: audit_log_maxage, needs: kubernetes_audit, key: cluster.apiServer.audit.maxAge, as: number, default: 30}
  - {vars: audit_log_maxbackups, needs: kubernetes_audit, key: cluster.apiServer.audit.maxBackups, as: number, default: 10}
  - {vars: audit_log_maxsize, needs: kubernetes_audit, key: cluster.apiServer.audit.maxSize, as: number, default: 100}
  - {vars: audit_policy_custom_rules, needs: kubernetes_audit, key: cluster.apiServer.audit.policy.rules, as: yaml}
  - {vars: audit_policy_file audit_log_hostpath audit_log_mountpath audit_log_name, unneeded: <paths>}
  - vars: podsecuritypolicy_enabled
    if: value | bool
    key: cluster.apiServer.podSecurity.enforce
    value: "'baseline'"
    change: PodSecurityPolicy is gone from Kubernetes. Pod Security Admission enforces the level baseline in its place.
  - {vars: kube_pod_security_use_default, if: value | bool, read: cluster.apiServer.podSecurity}
  - {vars: podsecuritypolicy_enabled kube_pod_security_use_default, if: not value | bool, same: pods are not restricted}
  - {vars: kube_pod_security_default_enforce, needs: kube_pod_security_use_default, key: cluster.apiServer.podSecurity.enforce}
  - {vars: kube_pod_security_default_audit, needs: kube_pod_security_use_default, key: cluster.apiServer.podSecurity.audit}
  - {vars: kube_pod_security_default_warn, needs: kube_pod_security_use_default, key: cluster.apiServer.podSecurity.warn}
  - {vars: kube_pod_security_exemptions_namespaces, needs: kube_pod_security_use_default, key: cluster.apiServer.podSecurity.exemptNamespaces, as: list}
  - vars: kube_oidc_auth
    if: value | bool
    key: cluster.apiServer.oidc
    value: >-
      [{'issuerURL': kube_oidc_url, 'clientID': kube_oidc_client_id | string}
      | combine({'usernameClaim': kube_oidc_username_claim} if kube_oidc_username_claim is defined else {})
      | combine({'usernamePrefix': kube_oidc_username_prefix} if kube_oidc_username_prefix is defined else {})
      | combine({'groupsClaim': kube_oidc_groups_claim} if kube_oidc_groups_claim is defined else {})
      | combine({'groupsPrefix': kube_oidc_groups_prefix} if kube_oidc_groups_prefix is defined else {})]
  - {vars: kube_oidc_auth, if: not value | bool, same: there is no provider}
  - {vars: kube_oidc_ca_*, needs: kube_oidc_auth, unsupported: paste the provider's CA into cluster.apiServer.oidc}
  - {vars: kube_oidc_url kube_oidc_client_id kube_oidc_username_* kube_oidc_groups_*, needs: kube_oidc_auth, read: cluster.apiServer.oidc}
  - {vars: kube_api_anonymous_auth, if: value | bool, same: health checks need no login}
  - {vars: kube_api_anonymous_auth, if: "true", unsupported: the probes of kubeadm and the balancers are anonymous; limit what anonymous users may do with RBAC}
  - {vars: remove_anonymous_access, unsupported: delete the RoleBinding of cluster-info in kube-public yourself}
  - {vars: kube_token_auth kube_basic_auth kube_users, unsupported: Kiln keeps no file of logins; use cluster.apiServer.oidc or service accounts}
  - {vars: kube_webhook_*, unsupported: "put the webhook's kubeconfig in cluster.apiServer.files, and its flag in cluster.apiServer.args"}
  - {vars: kube_apiserver_insecure_port, unneeded: Kubernetes no longer has an insecure port}
  - vars: kube_apiserver_enable_admission_plugins
    if: "'EventRateLimit' in value or 'PodSecurityPolicy' in value or 'ImagePolicyWebhook' in value"
    unsupported: one of these plugins is gone or needs a file; see cluster.apiServer.files, and set enable-admission-plugins in cluster.apiServer.args
  - {vars: kube_apiserver_enable_admission_plugins, key: cluster.apiServer.args.enable-admission-plugins, value: "['NodeRestriction'] | union(value)", as: joined}
  - {vars: kube_apiserver_disable_admission_plugins, key: cluster.apiServer.args.disable-admission-plugins, as: joined}
  - {vars: kube_apiserver_admission_*, unsupported: "put the admission configuration in cluster.apiServer.files, and its flag in cluster.apiServer.args"}
  - {vars: kube_apiserver_node_port_range, key: cluster.apiServer.args.service-node-port-range, default: 30000-32767}
  - {vars: kube_apiserver_request_timeout, key: cluster.apiServer.args.request-timeout, default: 1m0s}
  - {vars: kube_apiserver_service_account_lookup, key: cluster.apiServer.args.service-account-lookup, as: bool, default: true}
  - {vars: kube_apiserver_pod_eviction_not_ready_timeout_seconds, key: cluster.apiServer.args.default-not-ready-toleration-seconds, as: number, default: 300}
  - {vars: kube_apiserver_pod_eviction_unreachable_timeout_seconds, key: cluster.apiServer.args.default-unreachable-toleration-seconds, as: number, default: 300}
  - {vars: kube_api_aggregator_routing, key: cluster.apiServer.args.enable-aggregator-routing, as: bool, default: false}
  - {vars: kube_apiserver_etcd_compaction_interval, key: cluster.apiServer.args.etcd-compaction-interval, default: 5m0s}
  - {vars: kube_apiserver_bind_address, if: "value in ['0.0.0.0', '::']", same: the API server listens on every address}
  - {vars: kube_apiserver_use_authentication_config_file kube_apiserver_authentication_config_*, unsupported: list the token issuers in cluster.apiServer.oidc}
  - vars: kubernetes_audit_webhook audit_webhook_* kube_apiserver_use_authorization_config_file kube_apiserver_authorization_config_* kube_apiserver_tracing*
    unsupported: "put its configuration in cluster.apiServer.files, and its flag in cluster.apiServer.args"
  - {vars: apiserver_extra_volumes controller_manager_extra_volumes scheduler_extra_volumes, unsupported: "put the files in cluster.apiServer.files, or mount a folder with kubeadm.patches"}
  - {vars: podsecuritypolicy_*_spec, unsupported: PodSecurityPolicy is gone from Kubernetes; choose a level in cluster.apiServer.podSecurity}
  - {vars: kube_api_runtime_config, key: cluster.apiServer.args.runtime-config, as: joined}
  - {vars: event_ttl_duration, key: cluster.apiServer.args.event-ttl, default: 1h0m0s}
  - vars: tls_min_version
    key: cluster.apiServer.args.tls-min-version
    also: [{key: cluster.controllerManager.args.tls-min-version}, {key: cluster.scheduler.args.tls-min-version}, {key: node.kubelet.config.tlsMinVersion}]
  - vars: tls_cipher_suites
    key: cluster.apiServer.args.tls-cipher-suites
    as: joined
    also:
      - {key: cluster.controllerManager.args.tls-cipher-suites, as: joined}
      - {key: cluster.scheduler.args.tls-cipher-suites, as: joined}
      - {key: node.kubelet.config.tlsCipherSuites, as: list}
  - vars: kube_profiling
    key: cluster.apiServer.args.profiling
    as: bool
    also: [{key: cluster.controllerManager.args.profiling, as: bool}, {key: cluster.scheduler.args.profiling, as: bool}]

  # The other programs.
  - {vars: kube_log_level, key: cluster.logLevel, as: number, default: 0}
  - {vars: kube_feature_gates, key: cluster.featureGates, as: gates}
  - {vars: kube_apiserver_feature_gates, key: cluster.apiServer.args.feature-gates, as: joined, change: <flags>}
  - {vars: kube_controller_feature_gates, key: cluster.controllerManager.args.feature-gates, as: joined, change: <flags>}
  - {vars: kube_scheduler_feature_gates, key: cluster.scheduler.args.feature-gates, as: joined, change: <flags>}
  - {vars: kube_controller_manager_bind_address, key: cluster.controllerManager.args.bind-address, default: 127.0.0.1}
  - {vars: kube_scheduler_bind_address, key: cluster.scheduler.args.bind-address, default: 127.0.0.1}
  - {vars: kube_controller_terminated_pod_gc_threshold, key: cluster.controllerManager.args.terminated-pod-gc-threshold, as: number, default: 12500}
  - {vars: kube_controller_node_monitor_grace_period, key: cluster.controllerManager.args.node-monitor-grace-period}
  - {vars: kube_controller_node_monitor_period, key: cluster.controllerManager.args.node-monitor-period, default: 5s}
  - {vars: kube_controller_manager_leader_elect_lease_duration, key: cluster.leaderElection.leaseDuration, default: 15s}
  - {vars: kube_controller_manager_leader_elect_renew_deadline, key: cluster.leaderElection.renewDeadline}
  - {vars: kube_kubeadm_apiserver_extra_args, key: cluster.apiServer.args, as: flags}
  - {vars: kube_kubeadm_controller_extra_args, key: cluster.controllerManager.args, as: flags}
  - {vars: kube_kubeadm_scheduler_extra_args, key: cluster.scheduler.args, as: flags}
  - {vars: kubeadm_patches, if: value.enabled is defined, needs: value.enabled, unsupported: put each file of source_dir under kubeadm.patches in cluster.node}
  - {vars: kubeadm_patches, key: node.kubeadm.patches, as: patches}
  - {vars: kubeadm_ignore_preflight_errors, key: node.kubeadm.ignorePreflightErrors, as: list}
  - {vars: cloud_provider, if: value == 'external', key: cluster.cloudProvider}
  - vars: cloud_provider external_cloud_provider external_* openstack_* azure_* vsphere_* oci_* gcp_* aws_* hcloud_* upcloud_* cinder_csi_*
    unsupported: <cloud>

  # etcd.
  - {vars: etcd_deployment_type etcd_kubeadm_enabled, unneeded: "etcd is a static pod on control planes, and a service on machines of its own"}
  - {vars: etcd_metrics, key: cluster.etcd.args.metrics, default: basic}
  - {vars: etcd_quota_backend_bytes, key: cluster.etcd.args.quota-backend-bytes, as: number}
  - {vars: etcd_max_request_bytes, key: cluster.etcd.args.max-request-bytes, as: number}
  - {vars: etcd_heartbeat_interval, key: cluster.etcd.args.heartbeat-interval, as: number}
  - {vars: etcd_election_timeout, key: cluster.etcd.args.election-timeout, as: number}
  - {vars: etcd_snapshot_count, key: cluster.etcd.args.snapshot-count, as: number}
  - {vars: etcd_compaction_retention, key: cluster.etcd.args.auto-compaction-retention, as: text}
  - {vars: etcd_events_cluster_*, unsupported: Kiln runs one etcd; events are kept in it}
  - {vars: etcd_memory_limit, unneeded: etcd has no limit on its memory}
  - {vars: etcd_peer_client_auth kube_etcd_*_file certificates_duration certificates_key_size, unneeded: <pki>}
  - {vars: etcd_metrics_port etcd_listen_metrics_urls etcd_extra_vars etcd_experimental_*, unsupported: give etcd's flag in cluster.etcd.args}

  # The kubelet.
  - {vars: kubelet_max_pods, key: node.kubelet.config.maxPods, as: number, default: 110}
  - {vars: kubelet_pod_pids_limit, key: node.kubelet.config.podPidsLimit, as: number, default: -1}
  - {vars: docker_log_opts, needs: container_manager == 'docker', key: node.kubelet.config, as: dockerLogs}
  - {vars: kubelet_logfiles_max_size, key: node.kubelet.config.containerLogMaxSize, default: 10Mi}
  - {vars: kubelet_logfiles_max_nr, key: node.kubelet.config.containerLogMaxFiles, as: number, default: 5}
  - {vars: kubelet_fail_swap_on, key: node.kubelet.config.failSwapOn, as: bool, default: true}
  - {vars: kubelet_fail_cgroup_v1, unneeded: the image has only cgroup v2}
  - {vars: kubelet_protect_kernel_defaults, key: node.kubelet.config.protectKernelDefaults, as: bool}
  - {vars: kubelet_seccomp_default, key: node.kubelet.config.seccompDefault, as: bool, default: false}
  - {vars: kubelet_event_record_qps, key: node.kubelet.config.eventRecordQPS, as: number, default: 50}
  - {vars: kubelet_streaming_connection_idle_timeout, key: node.kubelet.config.streamingConnectionIdleTimeout}
  - {vars: kubelet_make_iptables_util_chains, key: node.kubelet.config.makeIPTablesUtilChains, as: bool, default: true}
  - {vars: kubelet_authentication_token_webhook, key: node.kubelet.config.authentication.webhook.enabled, as: bool, default: true}
  - {vars: kubelet_status_update_frequency, key: node.kubelet.config.nodeStatusUpdateFrequency, default: 10s}
  - {vars: kubelet_image_gc_high_threshold, key: node.kubelet.config.imageGCHighThresholdPercent, as: number, default: 85}
  - {vars: kubelet_image_gc_low_threshold, key: node.kubelet.config.imageGCLowThresholdPercent, as: number, default: 80}
  - {vars: kubelet_shutdown_grace_period, key: node.kubelet.config.shutdownGracePeriod}
  - {vars: kubelet_shutdown_grace_period_critical_pods, key: node.kubelet.config.shutdownGracePeriodCriticalPods}
  - {vars: kubelet_cpu_manager_policy, key: node.kubelet.config.cpuManagerPolicy, default: none}
  - {vars: kubelet_topology_manager_policy, key: node.kubelet.config.topologyManagerPolicy, default: none}
  - {vars: kubelet_cpu_manager_policy_options, key: node.kubelet.config.cpuManagerPolicyOptions, as: labels}
  - {vars: kubelet_topology_manager_scope, key: node.kubelet.config.topologyManagerScope, default: container}
  - {vars: kubelet_swap_behavior, needs: not kubelet_fail_swap_on | bool, key: node.kubelet.config.memorySwap.swapBehavior}
  - {vars: kubelet_max_parallel_image_pulls, if: value | int <= 1, same: the kubelet pulls one image at a time}
  - vars: kubelet_max_parallel_image_pulls
    key: node.kubelet.config.maxParallelImagePulls
    as: number
    also: [{key: node.kubelet.config.serializeImagePulls, value: "false"}]
  - {vars: kubelet_authorization_mode_webhook, if: value | bool, same: the kubelet asks the API server}
  - {vars: kubelet_enforce_node_allocatable, unsupported: set enforceNodeAllocatable in kubelet.config}
  - {vars: kubelet_*_cgroups kubelet_*_cgroupfs kube_service_cgroups kubelet_systemd_wants_dependencies, unneeded: the image has its own units}
  - {vars: kube_read_only_port, key: node.kubelet.config.readOnlyPort, as: number, default: 0}
  - {vars: kubelet_feature_gates, key: node.kubelet.config.featureGates, as: gates}
  - {vars: eviction_hard, key: node.kubelet.config.evictionHard, as: labels}
  - {vars: eviction_hard_control_plane, on: control-plane, key: node.kubelet.config.evictionHard, as: labels}
  - {vars: kube_cpu_reserved, key: node.kubelet.config.kubeReserved.cpu, as: text}
  - {vars: kube_memory_reserved, key: node.kubelet.config.kubeReserved.memory, as: text}
  - {vars: system_cpu_reserved, key: node.kubelet.config.systemReserved.cpu, as: text}
  - {vars: system_memory_reserved, key: node.kubelet.config.systemReserved.memory, as: text}
  - {vars: kube_reserved* system_reserved* kube_*_reserved system_*_reserved, unsupported: give the amounts as kubeReserved and systemReserved in kubelet.config}
  - {vars: kubelet_rotate_certificates kubelet_rotate_server_certificates, if: value | bool, same: kubelets' certificates rotate and are approved}
  - {vars: kubelet_rotate_* kubelet_csr_approver_*, unneeded: kubelets' certificates always rotate and Kiln approves them}
  - {vars: kubelet_cgroup_driver, key: node.containerd.cgroupDriver, default: systemd}
  - {vars: kubelet_config_extra_args, key: node.kubelet.config}
  - {vars: kubelet_node_config_extra_args, on: worker, key: node.kubelet.config}
  - {vars: kubelet_custom_flags, key: node.kubelet.args, as: flags}
  - {vars: kubelet_node_custom_flags, on: worker, key: node.kubelet.args, as: flags}
  - {vars: kubelet_systemd_hardening kubelet_secure_addresses, unsupported: add a drop-in for kubelet.service with image.files}
  - {vars: dynamic_kubelet_configuration* kubelet_deployment_type, unneeded: it is gone from Kubernetes}

  # Runtimes and registries.
  - {vars: container_manager, if: value == 'containerd', same: the runtime is containerd}
  - {vars: container_manager, unneeded: <runtime>, change: <containerd>}
  - {vars: crun_enabled, if: value | bool, key: image.layers, value: "['crun']"}
  - {vars: gvisor_enabled, if: value | bool, key: image.layers, value: "['gvisor']"}
  - {vars: crun_enabled gvisor_enabled kata_containers_enabled youki_enabled nvidia_* containerd_additional_runtimes, unsupported: <layer>}
  - {vars: kata_containers_*, needs: kata_containers_enabled, unsupported: <layer>}
  - {vars: containerd_default_runtime, key: node.containerd.defaultRuntime, default: runc}
  - {vars: containerd_snapshotter, if: value == 'overlayfs', same: containerd uses overlayfs}
  - {vars: containerd_registries_mirrors containerd_registries, key: cluster.registries, as: mirrors}
  - {vars: docker_registry_mirrors, needs: container_manager == 'docker', key: cluster.registries, value: "{'docker.io': value}", as: mirrors}
  - {vars: containerd_insecure_registries, key: cluster.registries, as: insecure}
  - {vars: docker_insecure_registries, needs: container_manager == 'docker', key: cluster.registries, as: insecure}
  - {vars: crio_insecure_registries, needs: container_manager == 'crio', key: cluster.registries, as: insecure}
  - {vars: containerd_registry_auth, key: cluster.registries, as: logins}
  - {vars: crio_registry_auth, needs: container_manager == 'crio', key: cluster.registries, as: logins}
  - {vars: crio_registries, needs: container_manager == 'crio', unsupported: give each registry its mirrors in cluster.registries}
  - {vars: docker_options, needs: container_manager == 'docker', key: cluster.registries, as: dockerFlags, also: [{key: node.kubelet.config, as: dockerLogs}]}
  - {vars: kube_image_repo, if: "value in ['registry.k8s.io', 'k8s.gcr.io', 'gcr.io/google-containers', 'gcr.io/google_containers']", same: the images keep Kubernetes' own names}
  - {vars: kube_image_repo, key: cluster.imageRepository}
  - {vars: containerd_version etcd_version runc_version crictl_version coredns_version, unneeded: <pinned>}
  - {vars: containerd_static_binary containerd_*_dir, unneeded: <paths>}
  - {vars: containerd_*, if: "true", unsupported: set its field in containerd.config}
  - {vars: deploy_container_engine docker_* crio_* cri_* nerdctl_* image_command_tool*, unneeded: <runtime>}

  # The proxy.
  - {vars: http_proxy https_proxy, key: cluster.proxy, as: proxy}
  - {vars: no_proxy additional_no_proxy additional_no_proxy_list, needs: "http_proxy | default('') or https_proxy", key: cluster.proxy.noProxy, as: noProxy}
  - {vars: no_proxy_exclude_workers, unneeded: "Kiln's list names the machines' subnet, not each machine"}
  - {vars: https_proxy_cert_file, unsupported: paste the proxy's CA into image.caCertificates}

  # Add-ons. Each one's settings count only if it is on.
  - {vars: helm_* krew_* kubectl_localhost kubectl_alias, unneeded: "it is a tool for your own machine, not for nodes"}
  - vars: metrics_server_enabled
    if: value | bool
    key: cluster.addons
    value: "{'metrics-server': {}}"
    also: [{key: image.addons, value: "['metrics-server']"}]
  - vars: local_path_provisioner_enabled
    if: value | bool
    key: cluster.addons
    value: "{'local-volumes': {'default': local_path_provisioner_is_default_storageclass | default(true) | bool}}"
    also: [{key: image.addons, value: "['local-volumes']"}]
    change: The StorageClass of local volumes is named local. Change the claims that name another, such as local-path.
  - {vars: local_path_provisioner_is_default_storageclass, needs: local_path_provisioner_enabled, read: cluster.addons}
  - vars: local_path_provisioner_claim_root
    needs: local_path_provisioner_enabled
    key: cluster.addons.local-volumes.path
    value: "value | regex_replace('/+$', '')"
  - {vars: metallb_*, if: "metallb_enabled | bool and metallb_protocol | default('layer2') != 'layer2' and metallb_config is not defined", unsupported: <bgp>}
  - vars: metallb_ip_range
    needs: metallb_enabled
    key: cluster.addons.load-balancer.addresses
    as: list
    also: [{key: image.addons, value: "['load-balancer']"}]
  - {vars: metallb_config, needs: metallb_enabled, key: cluster.addons.load-balancer.addresses, as: pools}
  - {vars: metallb_enabled, if: "value | bool and (metallb_config is defined or metallb_ip_range is defined)", read: cluster.addons.load-balancer.addresses}
  - {vars: metallb_enabled, unsupported: "it has no addresses; add load-balancer to image.addons, and give them in cluster.addons.load-balancer.addresses"}
  - {vars: metallb_protocol, needs: metallb_enabled, if: value == 'layer2', same: the load balancer announces on layer 2}
  - {vars: metallb_speaker_enabled metallb_auto_assign metallb_avoid_buggy_ips, needs: metallb_enabled, if: value | bool, same: the load balancer does so}
  - {vars: metallb_speaker_enabled metallb_auto_assign, needs: metallb_enabled, if: "true", unsupported: <tuning>}
  - {vars: metallb_version, needs: metallb_enabled, unneeded: the lock pins the release that Kiln is tested with}
  - {vars: metallb_namespace, needs: metallb_enabled, if: value == 'metallb-system', same: that is the load balancer's namespace}
  - {vars: metallb_protocol metallb_peers, needs: metallb_enabled, unsupported: <bgp>}
  - {vars: metrics_server_kubelet_* metrics_server_container_port, unneeded: the kubelets' certificates are signed and metrics-server checks them}
  - vars: >-
      metrics_server_enabled local_path_provisioner_enabled local_volume_provisioner_enabled cephfs_provisioner_enabled
      rbd_provisioner_enabled ingress_*_enabled cert_manager_enabled argocd_enabled dashboard_enabled
      registry_enabled gateway_api_enabled node_feature_discovery_enabled scheduler_plugins_enabled persistent_volumes_enabled
      prometheus_operator_crds_enabled csi_snapshot_controller_enabled kube_network_plugin_multus
    unsupported: <addon>
  - {vars: metrics_server_*, needs: metrics_server_enabled, unsupported: <tuning>}
  - {vars: local_path_provisioner_*, needs: local_path_provisioner_enabled, unsupported: <tuning>}
  - {vars: local_volume_provisioner_*, needs: local_volume_provisioner_enabled, unsupported: <addon>}
  - {vars: cephfs_provisioner_*, needs: cephfs_provisioner_enabled, unsupported: <addon>}
  - {vars: rbd_provisioner_*, needs: rbd_provisioner_enabled, unsupported: <addon>}
  - {vars: ingress_nginx_* ingress_publish_status_address, needs: ingress_nginx_enabled, unsupported: <addon>}
  - {vars: cert_manager_*, needs: cert_manager_enabled, unsupported: <addon>}
  - {vars: metallb_*, needs: metallb_enabled, unsupported: <tuning>}
  - {vars: argocd_*, needs: argocd_enabled, unsupported: <addon>}
  - {vars: dashboard_*, needs: dashboard_enabled, unsupported: <addon>}
  - {vars: registry_host, unneeded: <packages>}
  - {vars: registry_*, needs: registry_enabled, unsupported: <addon>}
  - {vars: alb_ingress_* ingress_ambassador_* snapshot_controller_* gateway_api_* node_feature_discovery_* multus_* storage_classes volume_cross_zone_attachment, unsupported: <addon>}

  # What an image makes needless.
  - {vars: deploy_netchecker netchecker_* sonobuoy_*, unneeded: kiln check tests the cluster}
  - {vars: kubeconfig_localhost*, unneeded: kiln kubeconfig writes one}
  - {vars: auto_renew_certificates, unneeded: certificates always renew themselves}
  - {vars: auto_renew_certificates_* kubeadm_certificate_key kubeadm_token kube_encrypt_token cert_management kube_asymmetric_encryption_algorithm, unneeded: <pki>}
  - {vars: "*_dir kube_owner kube_cert_group sysctl_file_path", unneeded: <paths>}
  - vars: >-
      download_* *_download_url *_checksum *_checksums *_image_repo *_image_tag files_repo *_repo_* yum_repo ubuntu_repo debian_repo
      k8s_image_pull_policy pkg_* epel_enabled rhel_* rh_subscription_* system_upgrade* coreos_* openeuler_* skip_http_proxy_on_os_packages
      github_url dl_k8s_io_url storage_googleapis_url get_helm_url
    unneeded: <packages>
  - vars: >-
      retry_stagger unsafe_show_logs ignore_assert_errors allow_unsupported_distribution_setup skip_* upgrade_* drain_* reset_*
      sysctl_ignore_unknown_keys minimal_*_memory_mb ping_access_ip kubeadm_enabled override_system_hostname cloud_image mode vm_memory cluster_layout
    unneeded: <run>
