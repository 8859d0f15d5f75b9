# Four pods of eight cards in one rack: all of them, or none.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        toposched.io/required-level: rack
    spec:
      schedulerName: toposched
      restartPolicy: Never
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, "600"]
          resources:
            limits:
              nvidia.com/gpu: 8
