# Three workers that start together or not at all, each on half of two cards.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: train
spec:
  schedulerName: volcano
  queue: default
  minAvailable: 3
  maxRetry: 3
  tasks:
    - name: worker
      replicas: 3
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: ubuntu:24.04
              command: [nvidia-smi]
              resources:
                limits:
                  nvidia.com/gpu: 2
                  nvidia.com/gpumem-percentage: 50
                  nvidia.com/gpucores: 50
