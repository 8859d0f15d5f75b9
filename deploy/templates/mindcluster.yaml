{{- /* `helm upgrade --reuse-values` from an earlier chart has no such key. */}}
{{- $values := .Values.mindcluster | default dict }}
{{- if $values.enabled }}
{{- $parts := .Files.Get "mindcluster-rbac.yaml" | replace "namespace: toposched" (printf "namespace: %q" .Release.Namespace) | splitList "\n---\n" }}
{{- range initial $parts }}
---
{{ . }}
{{- end }}
{{- range $values.jobNamespaces | default (list "default") }}
---
{{ last $parts | replace "namespace: default" (printf "namespace: %q" .) }}
{{- end }}
{{- end }}
