apiVersion: kiln/v1
name: fixture
image:
  kubernetes: 1.37.2
  source: go
  components:
    etcd: {version: 3.7.4}
  layers: [iscsi, nfs]
  packages: [tcpdump]
  kernel: {flavor: metal, args: [console=ttyS1]}
  disk: {slot: 4GiB, size: 30GiB}
  modules: [ip_vs]
  sysctl: {fs.inotify.max_user_instances: 8192}
  files: [{path: /etc/motd, content: "Grüße\n", mode: "0640"}]
  preload: ["registry.example/app:1.2"]
  addons: [local-volumes, ./addons/plain, ./addons/shop]
cluster:
  network:
    pods: 10.40.0.0/16
    services: 10.41.0.0/24
    nodePrefix: 25
    dnsDomain: k8s.example
    ipv6: {pods: "fd00:40::/56", services: "fd00:41::/112"}
  endpoint: {mode: external, address: api.example}
  certificateLife: 2160h
  addons:
    local-volumes: {path: /var/data, default: true}
    plain: {}
    shop: {}
  nfs:
    volumes:
      archive: {size: 2GiB, server: nas.example, path: /archive}
  dns:
    address: 10.41.0.3
    upstreams: ["192.0.2.53:5300"]
    hosts: {git.example: [192.0.2.7]}
  registries:
    "*": {blocked: true}
    docker.io: {mirrors: ["https://mirror.example:5000/hub"], mirrorsOnly: true}
    mirror.example:5000: {username: robot, password: {file: password}}
  proxy: {https: "http://192.0.2.8:3128", username: robot, password: {file: password}, noProxy: [.site.example]}
  featureGates: {APIResponseCompression: false}
  logLevel: 2
  leaderElection: {leaseDuration: 60s}
  kubeProxy: {mode: iptables, config: {conntrack: {maxPerCore: 0}}}
  apiServer:
    args: {v: 2}
    certSANs: [extra.example, 203.0.113.9]
    audit: {enabled: true, maxAge: 7, rules: [{level: None, resources: [{resources: [configmaps]}]}]}
    podSecurity: {enforce: baseline, warn: restricted, exemptNamespaces: [trusted]}
    oidc: [{issuerURL: "https://id.example", clientID: kubernetes, groupsClaim: groups, groupsPrefix: "oidc:"}]
  controllerManager: {args: {node-monitor-period: 6s}}
  scheduler: {args: {v: 3}}
  etcd: {args: {snapshot-count: 9999}}
  node:
    network: {nameservers: [192.0.2.53], searchDomains: [site.example], timeServers: [time.example]}
    kubelet: {config: {containerLogMaxSize: 7Mi}}
    kubeadm: {ignorePreflightErrors: [NumCPU]}
rendezvous:
  urls: ["https://192.0.2.10:7443"]
  throughProxy: true
  admission: {subnets: [127.0.0.0/8]}
roles:
  control-plane: {count: 3}
  worker:
    count: 2
    labels: {tier: web}
    ipFrom: {subnet: 192.0.2.0/24}
    kubelet: {args: {node-status-max-images: 17}, config: {maxPods: 40}}
    containerd: {socket: /run/k8s/containerd.sock}
    userData:
      cloudInit: {runcmd: [[touch, /run/hello]]}
      ignition: {storage: {directories: [{path: /var/hello}]}}
  gpu: {runs: [worker], forgetAfter: 30m, taints: ["gpu=true:NoSchedule"]}
nodes:
  cp1:
    role: control-plane
    ip: 192.0.2.11
    accessIP: 198.51.100.11
    publicName: cp1.example
    kubeadm:
      patches:
        label: {target: etcd, json: [{op: add, path: /metadata/labels/patched, value: "yes"}]}
  metal.site.example:
    role: worker
    network:
      interfaces:
        eth0: {mac: "52:54:00:12:34:56", mtu: 9000}
        bond0: {bond: {members: [eth0, eth1], mode: 802.3ad}}
        vlan7:
          vlan: {id: 7, link: bond0}
          addresses: [192.0.2.30/24]
          routes: [{to: default, via: 192.0.2.1, metric: 50}]
