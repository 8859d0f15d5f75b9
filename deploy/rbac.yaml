# The rights that `toposched serve` needs. The cluster tests run with exactly these.
apiVersion: v1
kind: Namespace
metadata:
  name: toposched
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: toposched
  namespace: toposched
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toposched
rules:
  # Patches take the node lock, fence and wake pods, and label them for HAMi's monitor.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  # Only for preemption, moves and fault recovery.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  # Fault reports and HAMi's device configuration, in namespaces that need not exist.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  # Gang sizes and Volcano's fabric. None of these kinds need exist; their definitions say when they do.
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [list, watch]}
  - {apiGroups: [mindxdl.gitee.com], resources: [ascendjobs], verbs: [list, watch]}
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, paddlejobs, xgboostjobs, jaxjobs, mpijobs]
    verbs: [list, watch]
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  # The cards that DRA drivers offer, and who has them. A cluster need not have this API.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  # Only for --dra-driver: patches fence a claim, and wake the scheduler.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], resourceNames: [toposched-requeue], verbs: [create, patch]}
  # Only for --publish-capacity.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: toposched
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: toposched}
subjects:
  - {kind: ServiceAccount, name: toposched, namespace: toposched}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toposched
  namespace: toposched
rules:
  # The last good version of each ConfigMap.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, patch, delete]}
  # Only for --leader-elect.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [toposched], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toposched
  namespace: toposched
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toposched}
subjects:
  - {kind: ServiceAccount, name: toposched, namespace: toposched}
