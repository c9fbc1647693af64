apiVersion: kiln/v1
name: demo
cluster:
  featureGates:
    ContextualLogging: true
    AllAlpha: false
    WatchListClient: false
  apiServer:
    args:
      audit-webhook-batch-max-size: 10
      default-not-ready-toleration-seconds: 60
      feature-gates: NotJudged=true
      max_requests_inflight: 800
  controllerManager:
    args: {node-monitor-grace-period: 20s, v: 2}
  scheduler:
    args: {profiling: false}
  etcd:
    args: {quota-backend-bytes: 4294967296}
  kubeProxy:
    config:
      conntrack: {maxPerCore: 0, tcpCloseWaitTimeout: 1h0m0s}
      nodePortAddresses: [primary]
      clientConnection: {qps: 7.5}
  node:
    kubelet:
      args: {housekeeping-interval: 30s, node-labels: a=b}
      config:
        kind: KubeletConfiguration
        maxPods: 50
        podPidsLimit: 4e3
        clusterDNS: null
        failSwapOn: false
        kubeReserved: {cpu: "1", memory: 1Gi}
        evictionHard: {memory.available: 5%}
        featureGates: {RotateKubeletServerCertificate: true}
        logging:
          flushFrequency: 5000000000
          options: {json: {infoBufferSize: 0, splitStream: false}}
        reservedMemory:
          - numaNode: 0
            limits: {memory: 1Gi}
    kubeadm:
      patches:
        own:
          target: kubeletconfiguration
          strategic:
            evictionSoft: {$patch: replace}
            registerWithTaints: [{$patch: replace}, {key: a, effect: NoSchedule}]
