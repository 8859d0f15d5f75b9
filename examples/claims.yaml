# A pod with two NVIDIA cards through DRA. It needs `dra.drivers: [gpu.nvidia.com]` in the chart.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com, count: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: pair
spec:
  resourceClaims:
    - {name: gpus, resourceClaimTemplateName: two-gpus}
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [nvidia-smi, topo, -m]
      resources:
        claims: [{name: gpus}]
  restartPolicy: Never
