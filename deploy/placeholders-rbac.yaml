# What `toposched serve --placeholders` needs. This ConfigMap owns the placeholders, so they are deleted with it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: toposched-placeholders
  namespace: toposched
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toposched-placeholders
  namespace: toposched
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [toposched-placeholders], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toposched-placeholders
  namespace: toposched
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toposched-placeholders}
subjects:
  - {kind: ServiceAccount, name: toposched, namespace: toposched}
