# Build the image with deploy/image.sh or the Dockerfile, and push it where your nodes can pull it.
image:
  repository: toposched
  # The chart's appVersion if empty.
  tag: ""
  # Such as sha256:0f1e…. It wins over the tag.
  digest: ""
imagePullSecrets: []
replicas: 2
resources:
  requests: {cpu: 500m, memory: 256Mi}
# A label selector for the nodes whose cards toposched hands out. All, if empty.
managedNodes: ""
# The contents of the ConfigMaps toposched-policy and toposched-topology, as YAML or as text.
# If one is empty, the chart leaves that ConfigMap to you.
policy: null
topology: null
# A log filter, such as debug or toposched=debug.
logLevel: ""
# More arguments for `toposched serve`.
extraArgs: []
# Where HAMi runs, and its ConfigMap of resource names, which need not exist.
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
    digest: ""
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
  # Volcano's configuration. Once it calls toposched, toposched keeps it up to date. Set "" to forbid that.
  configMap: volcano-scheduler-configmap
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

autoscaler:
  # Give each pod that waits for cards a placeholder pod, for which cluster-autoscaler adds a node.
  enabled: false

# Secrets of your own, in the release's namespace. Where a name is empty, toposched makes the Secret.
secrets:
  # It has the keys volcano and webhook, each with 16 or more letters, digits, - or _.
  existingSecret: ""
  # It has tls.crt for toposched.<namespace>.svc, tls.key and ca.crt.
  existingTlsSecret: ""

certManager:
  # Have cert-manager issue the webhooks' certificate.
  enabled: false

networkPolicy:
  enabled: true
  # Who may call the webhooks: the API server's addresses. Anyone, if empty.
  apiServerCidrs: []

metrics:
  # Export a series for each pod, as hami-scheduler does.
  perPod: true
dashboard:
  # Put the Grafana dashboard in a ConfigMap, with the labels by which Grafana's sidecar finds it.
  enabled: false
  labels: {grafana_dashboard: "1"}
# Both need the Prometheus operator.
serviceMonitor:
  enabled: false
  # The labels by which your Prometheus selects it.
  labels: {}
alerts:
  enabled: false
  labels: {}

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
affinity: {}
priorityClassName: ""
podAnnotations: {}
