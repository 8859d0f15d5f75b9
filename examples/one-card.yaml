# One whole card, which any NVIDIA device plugin can give.
apiVersion: v1
kind: Pod
metadata:
  name: one-card
spec:
  schedulerName: toposched
  restartPolicy: Never
  containers:
    - name: main
      image: ubuntu:24.04
      command: [nvidia-smi]
      resources:
        limits:
          nvidia.com/gpu: 1
