{{- /* Random values are drawn once, so all that uses them is in this file. An upgrade keeps them. */}}
{{- $namespace := .Release.Namespace }}
{{- $host := include "toposched.host" . }}
{{- $secrets := (lookup "v1" "Secret" $namespace "toposched").data | default (dict
  "webhook" (randAlphaNum 32 | lower | b64enc) "volcano" (randAlphaNum 32 | lower | b64enc)) }}
{{- $authority := "" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "toposched.metadata" . | nindent 2 }}
data: {{ toJson $secrets }}
{{- if not .Values.certManager.enabled }}
{{- $tls := (lookup "v1" "Secret" $namespace "toposched-tls").data }}
{{- if not $tls }}
{{- $ca := genCA "toposched" 3650 }}
{{- $leaf := genSignedCert $host nil (list $host) 3650 $ca }}
{{- $tls = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
{{- $authority = get $tls "ca.crt" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: toposched-tls
  namespace: {{ $namespace }}
type: kubernetes.io/tls
data: {{ toJson $tls }}
{{- end }}

{{- $hooks := list }}
{{- $wantsCards := include "toposched.wantsCards" . }}
{{- if .Values.admission.enabled }}
{{- $hooks = append $hooks (dict "name" "pod" "condition" $wantsCards "failure" "Fail") }}
{{- if (.Values.dra | default dict).drivers }}
{{- /* A pod whose claims are all another driver's must not wait for us, and its claims are reviewed either way. */}}
{{- $hooks = append $hooks (dict "name" "claim-pod" "condition" (printf "has(object.spec.resourceClaims) && !%s" $wantsCards) "failure" "Ignore") }}
{{- end }}
{{- if .Values.admission.cardlessPods }}
{{- $hooks = append $hooks (dict "name" "cardless-pod" "condition" (printf "!%s" $wantsCards) "failure" "Ignore") }}
{{- end }}
{{- end }}
{{- $service := dict "name" "toposched" "namespace" $namespace "port" .Values.ports.webhook }}
{{- $client := ternary (dict) (dict "caBundle" $authority) .Values.certManager.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: toposched
  {{- if .Values.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $namespace }}/toposched
  {{- end }}
webhooks:
  {{- range $hooks }}
  - name: {{ .name }}.toposched.io
    admissionReviewVersions: [v1]
    clientConfig: {{ merge (dict "service" (merge (dict "path" "/admit/pod") $service)) $client | toJson }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - {name: by-resources, expression: {{ quote .condition }}}
      - name: by-scheduler
        expression: object.spec.schedulerName in {{ list "default-scheduler" "hami-scheduler" "volcano" $.Values.scheduler.name | toJson }}
    objectSelector:
      matchExpressions:
        - {key: toposched.io/webhook, operator: NotIn, values: [ignore]}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote $namespace }}]}
        - {key: toposched.io/webhook, operator: NotIn, values: [ignore]}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
    failurePolicy: {{ .failure }}
    sideEffects: None
    timeoutSeconds: 10
  {{- end }}
{{- with (.Values.dra | default dict).drivers }}
  {{- $manifest := $.Files.Get "dra/webhook.yaml" | replace "[\"gpu.nvidia.com\"]" (toJson .) | fromYaml }}
  {{- $path := printf "/admit/claim/%s" (b64dec $secrets.webhook) }}
  - {{ set (first $manifest.webhooks) "clientConfig" (merge (dict "service" (merge (dict "path" $path) $service)) $client) | toJson }}
{{- end }}
{{- if .Values.volcano.enabled }}
  {{- $manifest := .Files.Get "volcano/webhook.yaml" | splitList "\n---\n" | last
    | replace "volcano-system:volcano-scheduler" (printf "%s:%s" .Values.volcano.namespace .Values.volcano.serviceAccount)
    | replace "values: [toposched]" (printf "values: [%q]" $namespace) | fromYaml }}
  {{- $path := printf "/admit/binding/%s" (b64dec $secrets.webhook) }}
  - {{ set (first $manifest.webhooks) "clientConfig" (merge (dict "service" (merge (dict "path" $path) $service)) $client) | toJson }}
---
apiVersion: v1
kind: Secret
metadata:
  name: toposched-volcano
  namespace: {{ $namespace }}
data:
  {{- $prefix := printf "%s:%d/volcano/%s" $host (int .Values.ports.volcano) (b64dec $secrets.volcano) }}
  {{- $file := ternary "volcano/preemption.conf" "volcano/scheduler.conf" (eq (toString .Values.volcano.preemption) "true") }}
  {{- $config := .Files.Get $file | replace "toposched.toposched.svc:9482/volcano" $prefix }}
  {{- range .Values.scheduler.extraResources }}
  {{- $config = printf "%s            - %q\n" $config .name }}
  {{- end }}
  volcano-scheduler.conf: {{ b64enc $config }}
---
{{ .Files.Get "volcano/flowschema.yaml"
  | replace "{name: volcano-scheduler, namespace: volcano-system}" (printf "{name: %q, namespace: %q}" .Values.volcano.serviceAccount .Values.volcano.namespace)
  | replace "namespace: toposched}" (printf "namespace: %q}" $namespace) }}
{{- end }}
