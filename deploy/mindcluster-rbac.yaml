# The further rights that toposched needs where it replaces MindCluster's ascend-for-volcano.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toposched-retry-counts
  namespace: volcano-system
rules:
  # A rule to create an object cannot name it.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [vcjob-fault-npu-cm], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toposched-retry-counts
  namespace: volcano-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toposched-retry-counts}
subjects:
  - {kind: ServiceAccount, name: toposched, namespace: toposched}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toposched-reset-configs
rules:
  # For each job's reset-config-<job>. A rule cannot name a prefix.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, patch]}
---
# Repeat this for each namespace in which jobs run.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toposched-reset-configs
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: toposched-reset-configs}
subjects:
  - {kind: ServiceAccount, name: toposched, namespace: toposched}
