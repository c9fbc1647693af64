apiVersion: kiln/v1
namespace: shop
chart: ./chart
valuesFiles: [site.yaml]
values: {replicas: 2}
capabilities: [monitoring.example/v1]
skipImages: [registry.example/debug]
