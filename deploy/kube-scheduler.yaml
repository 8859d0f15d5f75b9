# Configuration for a stock kube-scheduler that runs beside toposched, in the same pod or on the
# same host. Pods opt in with `schedulerName: toposched`.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: toposched
# Run one pair of scheduler and toposched for a set of nodes.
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
    nodeCacheCapable: true
    # One point from toposched is worth 10 x weight, which must exceed all the default plugins' 1200.
    weight: 200
    # toposched answers a bind within 28 s.
    httpTimeout: 30s
    # If true, a failed bind would fall through to the default binder, and the pod get no cards.
    ignorable: false
    # Add here any name that hami-scheduler-device changes.
    managedResources:
      - {name: nvidia.com/gpu, ignoredByScheduler: true}
      - {name: nvidia.com/gpualloc, ignoredByScheduler: true}
      - {name: nvidia.com/gpumem, ignoredByScheduler: true}
      - {name: nvidia.com/gpumem-percentage, ignoredByScheduler: true}
      - {name: nvidia.com/gpucores, ignoredByScheduler: true}
      - {name: nvidia.com/priority, ignoredByScheduler: true}
      - {name: huawei.com/ub_rdma, ignoredByScheduler: false}
