# A small cluster as `kubectl get nodes,pods,configmaps -A -o yaml` prints it, cut down to what is
# read. It is for --snapshot, not for kubectl apply.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-07
      annotations:
        hami.io/node-nvidia-register: |
          [{"id":"GPU-070","index":0,"count":10,"devmem":24576,"devcore":100,"type":"NVIDIA A10","health":true},
          {"id":"GPU-071","index":1,"count":10,"devmem":24576,"devcore":100,"type":"NVIDIA A10","health":true},
          {"id":"GPU-072","index":2,"count":10,"devmem":24576,"devcore":100,"type":"NVIDIA A10","health":true},
          {"id":"GPU-073","index":3,"count":10,"devmem":24576,"devcore":100,"type":"NVIDIA A10","health":true}]
    status:
      allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "40"}
      conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-11-02T09:30:00Z"}]
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-08
      annotations:
        hami.io/mutex.lock: 2026-11-02T08:00:00Z,default,gone
        hami.io/node-nvidia-register: |
          [{"id":"GPU-080","index":0,"count":10,"devmem":24576,"devcore":100,"type":"NVIDIA A10","health":true},
          {"id":"GPU-081","index":1,"count":10,"devmem":24576,"devcore":100,"type":"NVIDIA A10","health":true},
          {"id":"GPU-082","index":2,"count":10,"devmem":24576,"devcore":100,"type":"NVIDIA A10","health":true},
          {"id":"GPU-083","index":3,"count":10,"devmem":24576,"devcore":100,"type":"NVIDIA A10","health":true}]
    status:
      allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "40"}
      conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-11-02T09:30:00Z"}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: train
      namespace: default
      annotations:
        hami.io/vgpu-devices-allocated: GPU-070,NVIDIA,24576,100:GPU-071,NVIDIA,24576,100:GPU-072,NVIDIA,24576,100:;
    spec:
      schedulerName: toposched
      nodeName: gpu-07
      containers:
        - name: main
          resources:
            limits: {nvidia.com/gpu: "3", nvidia.com/gpumem: "24576", nvidia.com/gpucores: "100"}
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: chat
      namespace: default
      annotations:
        hami.io/vgpu-devices-allocated: GPU-073,NVIDIA,8192,30:;
    spec:
      schedulerName: toposched
      nodeName: gpu-07
      containers:
        - name: main
          resources:
            limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "8192", nvidia.com/gpucores: "30"}
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: embed
      namespace: default
      annotations:
        hami.io/vgpu-devices-allocated: GPU-073,NVIDIA,4096,10:;
    spec:
      schedulerName: toposched
      nodeName: gpu-07
      containers:
        - name: main
          resources:
            limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "4096", nvidia.com/gpucores: "10"}
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: rank
      namespace: default
      annotations:
        hami.io/vgpu-devices-allocated: GPU-082,NVIDIA,16384,50:GPU-083,NVIDIA,16384,50:;
    spec:
      schedulerName: toposched
      nodeName: gpu-08
      containers:
        - name: main
          resources:
            limits: {nvidia.com/gpu: "2", nvidia.com/gpumem: "16384", nvidia.com/gpucores: "50"}
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: finetune
      namespace: default
    spec:
      schedulerName: toposched
      containers:
        - name: main
          resources:
            limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "20000"}
    status: {phase: Pending}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: dpuinfo-gpu-08, namespace: kube-system}
    data:
      DpuInfoCfg: |
        {"DPUInfo":{"DPUList":[{"FaultList":[]},{"AffectedNPU":[0,1],"FaultList":[
        {"FaultCode":"21000024","FaultLevel":"SeparateDPU","Description":"port down"}]}]}}
