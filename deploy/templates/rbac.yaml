{{- /* All of rbac.yaml but its Namespace. */}}
{{- range .Files.Get "rbac.yaml" | splitList "\n---\n" | rest }}
---
{{ replace "namespace: toposched" (printf "namespace: %q" $.Release.Namespace) . }}
{{- end }}
{{- /* kube-scheduler shares the pod, and so the service account. */}}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: toposched-{{ . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects:
  - {kind: ServiceAccount, name: toposched, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toposched-scheduler
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [toposched-scheduler], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toposched-scheduler
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toposched-scheduler}
subjects:
  - {kind: ServiceAccount, name: toposched, namespace: {{ .Release.Namespace | quote }}}
{{- if dig "autoscaler" "enabled" false .Values.AsMap }}
---
{{ .Files.Get "placeholders-rbac.yaml" | replace "namespace: toposched" (printf "namespace: %q" .Release.Namespace) }}
{{- end }}
