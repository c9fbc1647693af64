apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations:
    storageclass.kubernetes.io/is-default-class: $DEFAULT
    # Unlike a hostPath volume, a local one obeys a pod's fsGroup.
    defaultVolumeType: local
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: local-volumes}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kiln:local-volumes"}
rules:
  - {apiGroups: [""], resources: [nodes, persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kiln:local-volumes"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kiln:local-volumes"}
subjects: [{kind: ServiceAccount, name: local-volumes, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kiln:local-volumes"}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [local-volumes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kiln:local-volumes"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kiln:local-volumes"}
subjects: [{kind: ServiceAccount, name: local-volumes, namespace: kube-system}]
---
# A pod on the volume's node makes its folder, and removes it.
apiVersion: v1
kind: ConfigMap
metadata: {name: local-volumes}
data:
  setup: 'mkdir -p -m 777 "${VOL_DIR:?}"'
  teardown: 'rm -rf "${VOL_DIR:?}"'
  helperPod.yaml: $HELPER
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: local-volumes}
spec:
  # It elects no leader, so two must never run.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: local-volumes}
  template:
    metadata:
      labels: {app.kubernetes.io/name: local-volumes}
    spec:
      serviceAccountName: local-volumes
      priorityClassName: system-cluster-critical
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: provisioner
          image: $IMAGE
          imagePullPolicy: IfNotPresent
          command: [local-path-provisioner, start]
          args: [--namespace=kube-system, --service-account-name=local-volumes, --configmap-name=local-volumes, --config, $PATHS]
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          livenessProbe: {httpGet: {port: 8080, path: /health}, timeoutSeconds: 5, failureThreshold: 12}
