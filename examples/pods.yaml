# A quarter of a card's cores and 8000 MiB of its memory. It needs HAMi's device plugin.
apiVersion: v1
kind: Pod
metadata:
  name: slice
spec:
  schedulerName: toposched
  containers:
    - name: main
      image: ubuntu:24.04
      command: [nvidia-smi]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 8000
          nvidia.com/gpucores: 25
---
# Four whole cards that must form an NVLink ring. toposched must know the node's links.
apiVersion: v1
kind: Pod
metadata:
  name: ring
  annotations:
    toposched.io/links: required
spec:
  schedulerName: toposched
  containers:
    - name: main
      image: ubuntu:24.04
      command: [nvidia-smi, topo, -m]
      resources:
        limits:
          nvidia.com/gpu: 4
