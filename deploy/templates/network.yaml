apiVersion: v1
kind: Service
metadata:
  {{- include "toposched.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "toposched.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := pick .Values.ports "admin" "volcano" "webhook" }}
    - {name: {{ $name }}, port: {{ $port }}}
    {{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "toposched.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "toposched.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: admin}]
    - ports: [{port: peer}]
      from:
        - podSelector:
            matchLabels:
              {{- include "toposched.selector" . | nindent 14 }}
    - ports: [{port: webhook}]
      {{- with .Values.networkPolicy.apiServerCidrs }}
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
      {{- end }}
    {{- if .Values.volcano.enabled }}
    - ports: [{port: volcano}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Values.volcano.namespace | quote }}}
    {{- end }}
{{- end }}
