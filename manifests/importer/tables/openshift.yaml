# openshift-ansible 3.x. table.go explains the keys.
title: openshift-ansible
name: openshift
version: OpenShift 3 becomes plain Kubernetes %s. It has no Routes, builds, image streams, DeploymentConfigs, SCCs or web console.
include: [common, ansible]
groups: masters new_masters nodes new_nodes etcd new_etcd lb nfs
hostname: [openshift_hostname, openshift_kubelet_name_override]
advice:
  openshift: it is OpenShift's own, and Kubernetes has nothing like it; do without, or install a replacement as an add-on

defaults:
  os_sdn_network_plugin_name: redhat/openshift-ovs-subnet
  openshift_use_openshift_sdn: true
  osm_cluster_network_cidr: 10.128.0.0/14
  openshift_portal_net: 172.30.0.0/16
  osm_host_subnet_length: 9
  openshift_node_proxy_mode: iptables
  openshift_master_api_port: 8443
  debug_level: 2
  openshift_node_groups:
    - {name: node-config-master, labels: [node-role.kubernetes.io/master=true]}
    - {name: node-config-infra, labels: [node-role.kubernetes.io/infra=true]}
    - {name: node-config-compute, labels: [node-role.kubernetes.io/compute=true]}
    - {name: node-config-master-infra, labels: [node-role.kubernetes.io/master=true, node-role.kubernetes.io/infra=true]}
    - {name: node-config-all-in-one, labels: [node-role.kubernetes.io/master=true, node-role.kubernetes.io/infra=true, node-role.kubernetes.io/compute=true]}
    - {name: node-config-master-crio, labels: [node-role.kubernetes.io/master=true]}
    - {name: node-config-infra-crio, labels: [node-role.kubernetes.io/infra=true]}
    - {name: node-config-compute-crio, labels: [node-role.kubernetes.io/compute=true]}
    - {name: node-config-master-infra-crio, labels: [node-role.kubernetes.io/master=true, node-role.kubernetes.io/infra=true]}
    - {name: node-config-all-in-one-crio, labels: [node-role.kubernetes.io/master=true, node-role.kubernetes.io/infra=true, node-role.kubernetes.io/compute=true]}

rules:
  - {vars: openshift_release openshift_version openshift_pkg_version openshift_image_tag openshift_deployment_type deployment_type, unneeded: "Kiln builds Kubernetes, not OpenShift; see image.kubernetes"}

  # The network.
  - {vars: openshift_use_flannel, if: value | bool, key: cluster.network.plugin, value: "'builtin'", change: Flannel <builtin>.}
  - {vars: openshift_use_calico, if: value | bool, key: cluster.network.plugin, value: "'builtin'", change: Calico <builtin>.}
  - {vars: openshift_use_flannel openshift_use_calico openshift_use_nuage openshift_use_contiv openshift_use_kuryr openshift_use_nsx flannel_* calico_*, unsupported: <network>}
  - vars: os_sdn_network_plugin_name
    needs: openshift_use_openshift_sdn
    key: cluster.network.plugin
    value: "'builtin'"
    change: "OpenShift's SDN becomes Kiln's built-in pod network, which does not keep projects apart by itself. For that, give each a NetworkPolicy."
  - {vars: openshift_use_openshift_sdn openshift_node_sdn_mtu, unneeded: the built-in network takes the SDN's place}
  - {vars: osm_cluster_network_cidr, key: cluster.network.pods}
  - {vars: openshift_portal_net, key: cluster.network.services}
  - {vars: openshift_master_portal_net, key: cluster.network.services}
  - {vars: osm_host_subnet_length, key: cluster.network.nodePrefix, value: 32 - value | int} # It counts host bits.
  - {vars: openshift_node_proxy_mode, if: value == 'userspace', unsupported: kube-proxy no longer has this mode; remove the variable}
  - {vars: openshift_node_proxy_mode, key: cluster.kubeProxy.mode}
  - {vars: openshift_node_iptables_sync_period, key: cluster.kubeProxy.config.iptables.syncPeriod, default: 30s}
  - {vars: openshift_node_port_range, key: cluster.apiServer.args.service-node-port-range, default: 30000-32767}
  - {vars: openshift_use_dnsmasq openshift_dns_ip openshift_node_dnsmasq_*, unneeded: pods ask CoreDNS; see cluster.dns}
  - {vars: os_firewall_* openshift_*_open_ports, unneeded: ports stay open unless you set firewall}

  # Machines.
  - {vars: openshift_ip, key: node, as: address}
  - {vars: openshift_public_ip, if: value == openshift_ip, unneeded: it is the machine's own address}
  - {vars: openshift_public_ip, on: control-plane, key: cluster.apiServer.certSANs, as: list}
  - {vars: openshift_public_hostname, key: node.publicName, value: value | lower}
  - {vars: openshift_hostname openshift_kubelet_name_override, read: nodes}
  - {vars: openshift_schedulable, if: "not value | bool and inventory_hostname not in groups.masters", key: node.taints, value: "['unschedulable:NoSchedule']"}
  - {vars: openshift_schedulable, read: nodes.*.runs nodes.*.role}
  - {vars: openshift_node_group_name, key: node, as: nodeGroup}
  - {vars: openshift_node_groups, needs: openshift_node_group_name is defined, read: nodes.*.labels}
  - {vars: openshift_node_labels, key: node.labels, as: labels}
  - {vars: openshift_node_kubelet_args, key: node.kubelet.args, as: flags}
  - {vars: openshift_clock_enabled, same: the image always keeps its time}
  - {vars: openshift_set_hostname openshift_set_node_ip openshift_*hostname_check, unneeded: a node takes its name and address from the manifest}

  # The endpoint.
  - {vars: openshift_master_api_port, if: value | int == 6443, same: the port is 6443}
  - {vars: openshift_master_api_port, unneeded: the API servers always listen on 6443, change: <port>}
  - vars: openshift_master_cluster_hostname
    if: has_lb or value in control_planes or control_planes | length == 1
    key: cluster.apiServer.certSANs
    as: list
  - {vars: openshift_master_cluster_hostname, key: cluster.endpoint, value: "{'mode': 'external', 'address': value ~ ':' ~ openshift_master_api_port}"}
  - {vars: openshift_master_cluster_public_hostname, if: has_lb or value in control_planes or control_planes | length == 1, key: cluster.endpoint.publicName}
  - {vars: openshift_master_cluster_public_hostname, key: cluster.endpoint.publicName, value: "value ~ ':' ~ openshift_master_api_port"}
  - {vars: openshift_master_cluster_public_vip, key: cluster.apiServer.certSANs, as: list}
  - {vars: openshift_master_cluster_vip, key: cluster.endpoint, value: "{'mode': 'vip', 'address': value}", also: [{key: image.layers, value: "['vip']"}]}
  - {vars: openshift_master_cluster_method openshift_master_cluster_password, unneeded: control planes elect their leaders themselves}

  # The control plane.
  - {vars: debug_level, key: cluster.logLevel, as: number, default: 0}
  - {vars: osm_controller_lease_ttl, key: cluster.leaderElection.leaseDuration, value: "value ~ 's'", default: 15s}
  - {vars: openshift_master_max_requests_inflight, key: cluster.apiServer.args.max-requests-inflight, as: number, default: 400}
  - {vars: osm_custom_cors_origins, key: cluster.apiServer.args.cors-allowed-origins, as: joined}
  - {vars: openshift_master_admission_plugin_config, unsupported: "put the admission configuration in cluster.apiServer.files, and its flags in cluster.apiServer.args"}
  - {vars: openshift_master_pod_eviction_timeout, unsupported: pods now leave a lost node when their toleration ends; set default-unreachable-toleration-seconds in cluster.apiServer.args}
  - {vars: openshift_master_*_env_vars, unsupported: add them to the static pod with kubeadm.patches}
  - {vars: openshift_node_env_vars, unsupported: add a drop-in for kubelet.service with image.files}
  - {vars: openshift_master_min_tls_version, key: cluster.apiServer.args.tls-min-version}
  - {vars: openshift_master_cipher_suites, key: cluster.apiServer.args.tls-cipher-suites, as: joined}
  - {vars: openshift_node_min_tls_version, key: node.kubelet.config.tlsMinVersion}
  - {vars: openshift_node_cipher_suites, key: node.kubelet.config.tlsCipherSuites, as: list}
  - {vars: etcd_cipher_suites, key: cluster.etcd.args.cipher-suites, as: joined}
  - {vars: etcd_debug, key: cluster.etcd.args.log-level, value: "'debug' if value | bool else 'info'", default: info}
  - {vars: osm_api_server_args, key: cluster.apiServer.args, as: flags}
  - {vars: osm_controller_args, key: cluster.controllerManager.args, as: flags}
  - {vars: osm_scheduler_args, key: cluster.scheduler.args, as: flags}
  - {vars: openshift_master_audit_config, key: cluster.apiServer.audit, as: audit}
  - {vars: openshift_master_named_certificates, key: cluster.apiServer.certificates, as: certificates}
  - {vars: openshift_master_overwrite_named_certificates, unneeded: the manifest's list is always the whole list}
  - {vars: openshift_master_identity_providers, key: cluster.apiServer.oidc, as: identities}
  - {vars: openshift_master_htpasswd_* openshift_master_ldap_* openshift_master_github_* openshift_master_request_header_*, unsupported: "Kubernetes has no login of its own; put an OpenID Connect provider such as Dex in front, and name it in cluster.apiServer.oidc"}
  - {vars: openshift_master_openid_ca*, unsupported: paste the provider's CA into cluster.apiServer.oidc}
  - {vars: openshift_master_session_* openshift_master_*_token_max_seconds, unneeded: "Kubernetes has no sessions; the sign-in provider decides how long tokens last"}
  - {vars: openshift_encryption_config, key: cluster.apiServer.encryption.provider, value: "'secretbox'"}
  - {vars: openshift_additional_ca, unsupported: paste the CA into image.caCertificates}
  - {vars: openshift_cloudprovider_kind, if: value == 'external', key: cluster.cloudProvider}
  - {vars: openshift_cloudprovider_* openshift_gcp_* openshift_aws_* openshift_openstack_* openshift_clusterid, unsupported: <cloud>}
  - {vars: "*_cert_expire_days etcd_ca_default_days openshift_master_ca_certificate openshift_certificate_expiry_*", unneeded: <pki>}

  # The runtime, registries and the proxy.
  - {vars: openshift_docker_insecure_registries, key: cluster.registries, as: insecure}
  - {vars: openshift_docker_blocked_registries, if: "'all' in value", unsupported: "block \"*\" in cluster.registries, and give each registry that you allow an entry"}
  - {vars: openshift_docker_blocked_registries, key: cluster.registries, as: blocked}
  - {vars: openshift_docker_additional_registries, unsupported: "containerd searches no list of registries; name them in images, or as mirrors of docker.io in cluster.registries"}
  - {vars: openshift_docker_options, key: cluster.registries, as: dockerFlags, also: [{key: node.kubelet.config, as: dockerLogs}]}
  - {vars: openshift_docker_log_options, key: node.kubelet.config, as: dockerLogs}
  - {vars: oreg_url, if: "'.' in value.split('/')[0] or ':' in value.split('/')[0]", key: cluster.imageRepository, value: "value | regex_replace('/[^/]*$', '')"}
  - {vars: oreg_auth_user, key: cluster.registries, value: "[{'registry': oreg_url | default('registry.redhat.io'), 'username': value}]", as: logins}
  - {vars: oreg_auth_password, unneeded: a password is never copied; the manifest names an environment variable for it}
  - {vars: openshift_http_proxy openshift_https_proxy, key: cluster.proxy, as: proxy}
  - {vars: openshift_no_proxy, needs: "openshift_http_proxy | default('') or openshift_https_proxy", key: cluster.proxy.noProxy, as: noProxy}
  - {vars: openshift_generate_no_proxy_hosts, if: value | bool, same: Kiln adds the cluster's own addresses}
  - {vars: openshift_generate_no_proxy_hosts, unneeded: Kiln always adds the cluster's own addresses}
  - {vars: openshift_use_crio* openshift_crio_* openshift_docker_* docker_* container_runtime_*, unneeded: <runtime>}

  # Services on the cluster.
  - {vars: openshift_storage_glusterfs_* glusterfs_*, unsupported: Kubernetes no longer has a GlusterFS driver; install a CSI driver as an add-on}
  - vars: >-
      *_storage_kind *_storage_host *_storage_nfs_directory *_storage_nfs_options *_storage_volume_name *_storage_volume_size
      *_storage_access_modes
    key: cluster.nfs
    as: volume
  - {vars: "*_storage_labels", unsupported: "the volumes get no labels; let the claim name its volume, in volumeName"}
  - vars: openshift_metrics_install_metrics openshift_hosted_metrics_deploy openshift_metrics_server_install
    if: value | bool
    key: cluster.addons
    value: "{'metrics-server': {}}"
    also: [{key: image.addons, value: "['metrics-server']"}]
    change: Metrics come from metrics-server, which serves kubectl top and autoscalers but keeps no history.
  - {vars: openshift_logging_install_logging openshift_metrics_install_metrics openshift_metrics_server_install openshift_hosted_*_deploy, unsupported: <addon>}
  - {vars: openshift_logging_*, needs: openshift_logging_install_logging, unsupported: <addon>}
  - {vars: openshift_master_default_subdomain osm_default_subdomain openshift_hosted_router* openshift_router_*, unsupported: Kubernetes has no router; install an ingress controller as an add-on}
  - {vars: osm_default_node_selector, unsupported: "Kubernetes has no default selector; taint the nodes that pods should avoid"}
  - vars: >-
      openshift_hosted_* openshift_metrics_* openshift_registry_* openshift_prometheus_* openshift_grafana_* openshift_cluster_monitoring_*
      openshift_storageclass_* openshift_persistentlocalstorage_* openshift_descheduler_* openshift_node_problem_detector_*
      openshift_cluster_autoscaler_* openshift_enable_olm openshift_master_dynamic_provisioning_enabled
    unsupported: <addon>
  - vars: >-
      openshift_builddefaults_* openshift_buildoverrides_* openshift_web_console_* openshift_console_* openshift_master_console_*
      openshift_master_extension* openshift_master_oauth_* openshift_master_logout_url openshift_master_image_policy_* *service_broker*
      *service_catalog* *cockpit* openshift_management_* openshift_cfme_* openshift_metering_* openshift_monitor_* openshift_autoheal_*
      openshift_*examples* openshift_master_*_ip_network_cidr* openshift_master_*_ratelimit_* openshift_master_saconfig_*
      openshift_additional_projects osm_project_* osm_mcs_* osm_uid_*
    unsupported: <openshift>
  - {vars: journald_vars_to_replace logrotate_scripts, unsupported: add the file with image.files}

  # What an image makes needless.
  - {vars: etcd_version, unneeded: <pinned>}
  - {vars: etcd_data_dir openshift_data_dir, unneeded: <paths>}
  - vars: >-
      containerized openshift_use_*system_container* system_images_registry oreg_* osm_*image openshift_additional_repos
      openshift_*repo* rhsm_* rhsub_* *enable_excluders *_excluder osn_storage_plugin_deps
    unneeded: <packages>
  - {vars: openshift_disable_check openshift_check_* openshift_upgrade_* openshift_master_upgrade_* openshift_rolling_restart_mode openshift_enable_unsupported_configurations, unneeded: <run>}
