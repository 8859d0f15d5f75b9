{{- range $name := list "policy" "topology" }}
{{- with get $.Values $name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: toposched-{{ $name }}
  namespace: {{ $.Release.Namespace }}
data:
  {{ $name }}.yaml: {{ kindIs "string" . | ternary . (toYaml .) | toJson }}
{{- end }}
{{- end }}
