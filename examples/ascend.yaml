# MindCluster: four whole chips, laid out as the machine's rules demand.
apiVersion: v1
kind: Pod
metadata:
  name: chips
spec:
  schedulerName: toposched
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910: 4
---
# MindCluster: a slice of four AI cores, cut on demand.
apiVersion: v1
kind: Pod
metadata:
  name: dynamic-vnpu
  labels:
    ring-controller.atlas: ascend-310P
spec:
  schedulerName: toposched
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/npu-core: 4
---
# MindCluster: 30 percent of a chip and 8000 MB, under soft share.
apiVersion: v1
kind: Pod
metadata:
  name: soft-share
  labels:
    deploy-name: soft-share
    huawei.com/scheduler.softShareDev.aicoreQuota: "30"
    huawei.com/scheduler.softShareDev.hbmQuota: "8000"
    huawei.com/scheduler.softShareDev.policy: elastic
spec:
  schedulerName: toposched
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910: 30
---
# HAMi: 9000 MiB, which is rounded up to the 16 GiB template.
apiVersion: v1
kind: Pod
metadata:
  name: hard-slice
spec:
  schedulerName: toposched
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910B3: 1
          huawei.com/Ascend910B3-memory: 9000
