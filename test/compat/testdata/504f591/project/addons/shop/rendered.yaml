# Rendered by kiln lock. Commit this file, and change addon.yaml instead of it.
# Format 1, from sha256:a6ca99f7ba284b8e1da11b8538073f5921d5e71ca2def1f715b02e202ee27c6b
---
# "shop/templates/shop.yaml"
apiVersion: v1
kind: Pod
metadata:
  name: shop
spec:
  containers:
  - image: registry.example/shop:1
    name: shop
  - image: registry.example/debug:1
    name: debug
---
# "shop/templates/shop.yaml"
apiVersion: v1
kind: ConfigMap
metadata:
  annotations:
    helm.sh/hook: pre-install
  name: first
