{{- /* toposched fills in the authority and the secret paths. `helm upgrade` repeats what the cluster has,
so that a webhook which is added, or was the first release's, works from its first moment. */}}
{{- $namespace := .Release.Namespace }}
{{- $authority := "" }}
{{- $paths := dict }}
{{- range (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "toposched").webhooks }}
{{- $authority = $authority | default .clientConfig.caBundle }}
{{- $_ := set $paths .name (dig "service" "path" "" .clientConfig) }}
{{- end }}
{{- $authority = $authority | default (dig "data" "ca.crt" "" (lookup "v1" "Secret" $namespace (include "toposched.tlsSecret" .))) }}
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
{{- $client := ternary (dict) (dict "caBundle" $authority) (or .Values.certManager.enabled (empty $authority)) }}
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
{{- $shipped := list }}
{{- with (.Values.dra | default dict).drivers }}
{{- $shipped = ($.Files.Get "dra/webhook.yaml" | replace "[\"gpu.nvidia.com\"]" (toJson .) | fromYaml).webhooks }}
{{- end }}
{{- if .Values.volcano.enabled }}
{{- $manifest := .Files.Get "volcano/webhook.yaml" | splitList "\n---\n" | last
  | replace "volcano-system:volcano-scheduler" (printf "%s:%s" .Values.volcano.namespace .Values.volcano.serviceAccount)
  | replace "values: [toposched]" (printf "values: [%q]" $namespace) | fromYaml }}
{{- $shipped = concat $shipped $manifest.webhooks }}
{{- end }}
  {{- range $shipped }}
  {{- $path := ternary (get $paths .name) .clientConfig.service.path (contains "SECRET" .clientConfig.service.path) }}
  {{- $own := ternary (dict) (dict "path" $path) (empty $path) }}
  - {{ set . "clientConfig" (merge (dict "service" (merge $own $service)) $client) | toJson }}
  {{- end }}
{{- if .Values.volcano.enabled }}
---
# toposched adds the secret to this, and stores it in the Secret of the same name.
apiVersion: v1
kind: ConfigMap
metadata:
  name: toposched-volcano
  namespace: {{ $namespace }}
data:
  {{- $address := printf "%s:%d" (include "toposched.host" .) (int .Values.ports.volcano) }}
  {{- $file := ternary "volcano/preemption.conf" "volcano/scheduler.conf" (eq (toString .Values.volcano.preemption) "true") }}
  template: |
    {{- .Files.Get $file | replace "toposched.toposched.svc:9482" $address | trim | nindent 4 }}
                {{- range .Values.scheduler.extraResources }}
                - {{ quote .name }}
                {{- end }}
---
{{ .Files.Get "volcano/flowschema.yaml"
  | replace "{name: volcano-scheduler, namespace: volcano-system}" (printf "{name: %q, namespace: %q}" .Values.volcano.serviceAccount .Values.volcano.namespace)
  | replace "namespace: toposched}" (printf "namespace: %q}" $namespace) }}
{{- end }}
