# Build the image from the Dockerfile, and push it where your nodes can pull it.
image:
  repository: toposched
  # The chart's appVersion if empty.
  tag: ""
imagePullSecrets: []
replicas: 2
resources:
  requests: {cpu: 500m, memory: 256Mi}
# A label selector for the nodes whose cards toposched hands out. All, if empty.
managedNodes: ""
# HAMi's ConfigMap of resource names. It need not exist.
hami:
  namespace: kube-system
  config: hami-scheduler-device

scheduler:
  name: toposched
  # Also serve pods that name hami-scheduler. Stop HAMi's scheduler first.
  serveHamiName: false
  # Resource names beyond those in kube-scheduler.yaml, as {name, ignoredByScheduler}.
  extraResources: []
  # More arguments for kube-scheduler, such as --feature-gates=DRAExtendedResource=true.
  extraArgs: []
  image:
    repository: registry.k8s.io/kube-scheduler
    # The cluster's own version if empty.
    tag: ""
  resources:
    requests: {cpu: 500m, memory: 256Mi}

admission:
  enabled: true
  # Also review pods with no card, which HAMi's overwriteEnv needs.
  cardlessPods: false

# Only users who may patch nodes, as device plugins do, and these can edit a bound pod's record.
recordPolicy:
  enabled: true
  writers: []

volcano:
  enabled: false
  namespace: volcano-system
  serviceAccount: volcano-scheduler
  # Have Volcano count cards and not slots, and turn on its preempt and reclaim. It needs admission.
  preemption: false

dra:
  # The DRA drivers whose devices toposched chooses, such as gpu.nvidia.com. While toposched is
  # down, no claim of theirs is allocated.
  drivers: []

# Gives toposched the rights to keep the ConfigMaps that MindCluster's jobs and operator read.
mindcluster:
  enabled: false
  # The namespaces in which it may edit ConfigMaps, for each job's reset-config-<job>.
  jobNamespaces: [default]

certManager:
  # Otherwise the chart makes a certificate that lasts ten years.
  enabled: false

networkPolicy:
  enabled: true
  # Who may call the webhooks: the API server's addresses. Anyone, if empty.
  apiServerCidrs: []

# Both need the Prometheus operator.
serviceMonitor:
  enabled: false
alerts:
  enabled: false

# For a cluster whose pods have only IPv6 addresses.
ipv6: false
ports:
  extender: 9480
  admin: 9481
  volcano: 9482
  peer: 9483
  webhook: 9443

# Where toposched's own pods run.
nodeSelector: {}
tolerations: []
priorityClassName: ""
