apiVersion: kiln/v1
namespace: cert-manager
chart: CHART
values:
  global: {nodeSelector: {node-role.kubernetes.io/control-plane: ""}}
  crds: {enabled: true}
  startupapicheck: {enabled: false}
  livenessProbe: {enabled: false}
  image: {repository: REGISTRY/controller, tag: test}
  tolerations: &planes [{key: node-role.kubernetes.io/control-plane}]
  webhook: {image: {repository: REGISTRY/webhook, tag: test}, tolerations: *planes}
  cainjector: {image: {repository: REGISTRY/cainjector, tag: test}, tolerations: *planes}
