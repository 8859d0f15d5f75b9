# A quarter of a card's compute and 8 GiB, with a hard cap.
apiVersion: v1
kind: Pod
metadata:
  name: sgpu
  annotations:
    metax-tech.com/sgpu-qos-policy: fixed-share
spec:
  schedulerName: toposched
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          metax-tech.com/sgpu: 1
          metax-tech.com/vcore: 25
          metax-tech.com/vmemory: 8
---
# Four whole cards, which the device plugin picks.
apiVersion: v1
kind: Pod
metadata:
  name: whole-cards
spec:
  schedulerName: toposched
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          metax-tech.com/gpu: 4
