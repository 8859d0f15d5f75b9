# Configuration for a stock kube-scheduler that runs beside toposched, in the same pod or on the
# same host. Pods opt in with `schedulerName: toposched`.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: toposched
# For one pair of scheduler and toposched. The chart runs several, and turns this on.
leaderElection:
  leaderElect: false
clientConnection:
  qps: 200
  burst: 400
# The scheduler samples before it asks an extender, so a smaller share leaves pods Pending that fit.
percentageOfNodesToScore: 100
extenders:
  - urlPrefix: http://127.0.0.1:9480
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    preemptVerb: preempt
    nodeCacheCapable: true
    # One point from toposched is worth 10 x weight, which must exceed all the default plugins' 1200.
    weight: 200
    # toposched answers a bind within 28 s.
    httpTimeout: 30s
    # If true, a failed bind would fall through to the default binder, and the pod get no cards.
    ignorable: false
    # Add here each resource that you rename or declare, and any other vNPU or MIG size that you cut.
    managedResources:
      - {name: nvidia.com/gpu, ignoredByScheduler: true}
      - {name: nvidia.com/gpualloc, ignoredByScheduler: true}
      - {name: nvidia.com/gpumem, ignoredByScheduler: true}
      - {name: nvidia.com/gpumem-percentage, ignoredByScheduler: true}
      - {name: nvidia.com/gpucores, ignoredByScheduler: true}
      - {name: nvidia.com/priority, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910, ignoredByScheduler: true}
      - {name: huawei.com/npu, ignoredByScheduler: true}
      - {name: huawei.com/Ascend310, ignoredByScheduler: true}
      - {name: huawei.com/npu-core, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910A, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910A-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910A-core, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B2, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B2-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B2-core, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B3, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B3-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B3-core, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B4, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B4-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B4-core, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B4-1, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B4-1-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910B4-1-core, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910C, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910C-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend910C-core, ignoredByScheduler: true}
      - {name: huawei.com/Ascend310P, ignoredByScheduler: true}
      - {name: huawei.com/Ascend310P-memory, ignoredByScheduler: true}
      - {name: huawei.com/Ascend310P-core, ignoredByScheduler: true}
      - {name: metax-tech.com/gpu, ignoredByScheduler: true}
      - {name: metax-tech.com/sgpu, ignoredByScheduler: true}
      - {name: metax-tech.com/vmemory, ignoredByScheduler: true}
      - {name: metax-tech.com/vcore, ignoredByScheduler: true}
      - {name: volcano.sh/vgpu-number, ignoredByScheduler: true}
      - {name: volcano.sh/vgpu-memory-percentage, ignoredByScheduler: true}
      - {name: hygon.com/dcunum, ignoredByScheduler: true}
      - {name: hygon.com/dcumem, ignoredByScheduler: true}
      - {name: hygon.com/dcucores, ignoredByScheduler: true}
      - {name: hygon.com/hcunum, ignoredByScheduler: true}
      - {name: hygon.com/hcumem, ignoredByScheduler: true}
      - {name: hygon.com/hcucores, ignoredByScheduler: true}
      - {name: iluvatar.ai/MR-V100-vgpu, ignoredByScheduler: true}
      - {name: iluvatar.ai/MR-V100.vMem, ignoredByScheduler: true}
      - {name: iluvatar.ai/MR-V100.vCore, ignoredByScheduler: true}
      - {name: iluvatar.ai/MR-V50-vgpu, ignoredByScheduler: true}
      - {name: iluvatar.ai/MR-V50.vMem, ignoredByScheduler: true}
      - {name: iluvatar.ai/MR-V50.vCore, ignoredByScheduler: true}
      - {name: iluvatar.ai/BI-V150-vgpu, ignoredByScheduler: true}
      - {name: iluvatar.ai/BI-V150.vMem, ignoredByScheduler: true}
      - {name: iluvatar.ai/BI-V150.vCore, ignoredByScheduler: true}
      - {name: iluvatar.ai/BI-V100-vgpu, ignoredByScheduler: true}
      - {name: iluvatar.ai/BI-V100.vMem, ignoredByScheduler: true}
      - {name: iluvatar.ai/BI-V100.vCore, ignoredByScheduler: true}
      - {name: amd.com/gpu, ignoredByScheduler: true}
      - {name: amd.com/gpumem, ignoredByScheduler: true}
      - {name: amd.com/gpucores, ignoredByScheduler: true}
      - {name: birentech.com/gpu, ignoredByScheduler: true}
      - {name: vastaitech.com/va, ignoredByScheduler: true}
      - {name: kunlunxin.com/vxpu, ignoredByScheduler: true}
      - {name: kunlunxin.com/vxpu-memory, ignoredByScheduler: true}
      - {name: cambricon.com/vmlu, ignoredByScheduler: true}
      # Admission adds a limit of 0 on this to pods with DRA claims.
      - {name: toposched.io/claims, ignoredByScheduler: true}
      - {name: volcano.sh/vgpu-memory, ignoredByScheduler: false}
      - {name: volcano.sh/vgpu-cores, ignoredByScheduler: false}
      - {name: cambricon.com/mlu.smlu.vmemory, ignoredByScheduler: false}
      - {name: cambricon.com/mlu.smlu.vcore, ignoredByScheduler: false}
      - {name: nvidia.com/gpu.shared, ignoredByScheduler: false}
      - {name: nvidia.com/mig-1g.5gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-1g.6gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-1g.10gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-1g.20gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-2g.10gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-2g.12gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-2g.20gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-3g.20gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-3g.40gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-4g.20gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-4g.24gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-4g.40gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-7g.40gb, ignoredByScheduler: false}
      - {name: nvidia.com/mig-7g.80gb, ignoredByScheduler: false}
      - {name: huawei.com/Ascend310P-2c, ignoredByScheduler: false}
      - {name: huawei.com/ub_rdma, ignoredByScheduler: false}
  # Pods with no card can strand cards by taking their CPU and memory. This entry sees every pod of
  # the scheduler, scores only those, and may be removed.
  - urlPrefix: http://127.0.0.1:9480/cardless
    prioritizeVerb: prioritize
    nodeCacheCapable: true
    weight: 200
    httpTimeout: 1s
    ignorable: true
