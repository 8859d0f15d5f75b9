{{- /* toposched makes its own Secrets. The first release's chart made them, and Helm would delete
what the chart no longer has, so they appear once more, with the annotation that keeps them. */}}
{{- range list "toposched" "toposched-tls" "toposched-volcano" }}
{{- $secret := lookup "v1" "Secret" $.Release.Namespace . }}
{{- $annotations := dig "metadata" "annotations" dict $secret }}
{{- if and (eq (get $annotations "meta.helm.sh/release-name") $.Release.Name) (not (hasKey $annotations "helm.sh/resource-policy")) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
  annotations: {helm.sh/resource-policy: keep}
type: {{ $secret.type }}
data: {{ toJson $secret.data }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toposched-secrets
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "toposched.secret" . }}, {{ include "toposched.tlsSecret" . }}, toposched-volcano]
    verbs: [get, list, watch, patch]
  - {apiGroups: [""], resources: [configmaps], resourceNames: [toposched-volcano], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toposched-secrets
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [toposched]
    verbs: [get, list, watch, patch]
  {{- with include "toposched.volcanoConfigMap" . }}
  # A Role would need Volcano's namespace to exist already.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote . }}], verbs: [get, patch]}
  {{- end }}
{{- range list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: toposched-secrets
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: toposched-secrets}
subjects:
  - {kind: ServiceAccount, name: toposched, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
