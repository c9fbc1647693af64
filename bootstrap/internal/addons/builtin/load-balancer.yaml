# MetalLB reads every Secret of its namespace, so it has its own.
apiVersion: v1
kind: Namespace
metadata:
  name: metallb-system
  # A speaker sends ARP from the node's own network.
  labels: {pod-security.kubernetes.io/enforce: privileged, pod-security.kubernetes.io/audit: privileged, pod-security.kubernetes.io/warn: privileged}
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: kiln}
spec: {addresses: $ADDRESSES, avoidBuggyIPs: true}
---
# kubeadm excludes every control plane from load balancers, so they announce only where no other node can. Other nodes with that label never do.
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata: {name: kiln}
spec:
  ipAddressPools: [kiln]
  nodeSelectors:
    - &included {matchExpressions: [{key: node.kubernetes.io/exclude-from-external-load-balancers, operator: DoesNotExist}]}
    - {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}
  preferredNodeSelectors: [{weight: 100, preference: *included}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: speaker}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kiln:load-balancer"}
rules:
  - {apiGroups: [""], resources: [services, namespaces, nodes], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
  - {apiGroups: [metallb.io], resources: ["*"], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kiln:load-balancer"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kiln:load-balancer"}
subjects: [{kind: ServiceAccount, name: controller, namespace: metallb-system}, {kind: ServiceAccount, name: speaker, namespace: metallb-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kiln:load-balancer-controller"}
rules: [{apiGroups: [""], resources: [services/status], verbs: [update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kiln:load-balancer-controller"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kiln:load-balancer-controller"}
subjects: [{kind: ServiceAccount, name: controller, namespace: metallb-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kiln:load-balancer"}
rules:
  - {apiGroups: [""], resources: [pods, secrets, configmaps], verbs: [get, list, watch]}
  - apiGroups: [metallb.io]
    resources: [configurationstates, configurationstates/status, servicel2statuses, servicel2statuses/status, servicebgpstatuses, servicebgpstatuses/status]
    verbs: [create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kiln:load-balancer"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kiln:load-balancer"}
subjects: [{kind: ServiceAccount, name: controller, namespace: metallb-system}, {kind: ServiceAccount, name: speaker, namespace: metallb-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kiln:load-balancer-controller"}
rules:
  - {apiGroups: [metallb.io], resources: [ipaddresspools/status], verbs: [update]}
  # It makes the key that the speakers share, and has its Deployment own that.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [controller], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kiln:load-balancer-controller"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kiln:load-balancer-controller"}
subjects: [{kind: ServiceAccount, name: controller, namespace: metallb-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: speaker}
data:
  # Pod networks' links lead to no client, and each would cost a socket.
  excludel2.yaml: 'announcedInterfacesToExclude: ["^(lo$|cni|veth|kiln|kube-ipvs|cali|tunl|lxc|cilium_|flannel)"]'
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller}
spec:
  # It elects no leader, so two must never run.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: load-balancer, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: load-balancer, app.kubernetes.io/component: controller}
    spec:
      serviceAccountName: controller
      priorityClassName: system-cluster-critical
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: controller
          image: $IMAGE
          imagePullPolicy: IfNotPresent
          # Kiln has checked the addresses, and a webhook would hold up the cluster's start.
          args: [--port=0, --webhook-mode=disabled, --deployment=controller, --ml-secret-name=memberlist]
          env: [{name: METALLB_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          livenessProbe: {httpGet: {port: 17472, path: /healthz}, timeoutSeconds: 5, failureThreshold: 12}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: speaker}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: load-balancer, app.kubernetes.io/component: speaker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: load-balancer, app.kubernetes.io/component: speaker}
    spec:
      serviceAccountName: speaker
      priorityClassName: system-node-critical
      hostNetwork: true
      # With externalTrafficPolicy Local, only a node that runs the Service's pod can announce it.
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 5
      securityContext: {runAsUser: 0, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: key, secret: {secretName: memberlist}}, {name: links, configMap: {name: speaker}}]
      containers:
        - name: speaker
          image: $SPEAKER
          imagePullPolicy: IfNotPresent
          args: [--port=0, --ignore-exclude-lb, --ml-labels=app.kubernetes.io/component=speaker, --ml-secret-key-path=/etc/memberlist]
          env:
            - {name: METALLB_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: METALLB_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: METALLB_ML_BIND_ADDR, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          volumeMounts: [{name: key, mountPath: /etc/memberlist, readOnly: true}, {name: links, mountPath: /etc/metallb, readOnly: true}]
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL], add: [NET_RAW]}}
          livenessProbe: {httpGet: {host: 127.0.0.1, port: 17472, path: /healthz}, timeoutSeconds: 5, failureThreshold: 12}
