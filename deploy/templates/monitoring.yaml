{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "toposched.metadata" . | nindent 2 }}
    {{- include "toposched.texts" .Values.serviceMonitor.labels | indent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "toposched.selector" . | nindent 6 }}
  endpoints:
    - {port: admin, honorLabels: true}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "toposched.metadata" . | nindent 2 }}
    {{- include "toposched.texts" .Values.alerts.labels | indent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
{{- if dig "dashboard" "enabled" false .Values.AsMap }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: toposched-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "toposched.selector" . | nindent 4 }}
    {{- include "toposched.texts" (.Values.dashboard.labels | default (dict "grafana_dashboard" "1")) | indent 4 }}
data:
  toposched.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
