{{/* `helm upgrade --reuse-values` from an earlier chart has none of the newer keys, so each needs a default here. */}}

{{- define "toposched.selector" -}}
app.kubernetes.io/name: toposched
{{- end }}

{{- define "toposched.metadata" -}}
name: toposched
namespace: {{ .Release.Namespace }}
labels:
  {{- include "toposched.selector" . | nindent 2 }}
{{- end }}

{{- define "toposched.host" -}}
toposched.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "toposched.secret" -}}
{{ dig "secrets" "existingSecret" "" .Values.AsMap | default "toposched" }}
{{- end }}

{{- define "toposched.tlsSecret" -}}
{{ dig "secrets" "existingTlsSecret" "" .Values.AsMap | default "toposched-tls" }}
{{- end }}

{{- define "toposched.volcanoConfigMap" -}}
{{ if .Values.volcano.enabled }}{{ dig "configMap" "volcano-scheduler-configmap" .Values.volcano }}{{ end }}
{{- end }}

{{/* Takes an image's values, and the tag to use if they have none. */}}
{{- define "toposched.image" -}}
{{- $image := first . }}
{{- printf "%s%s" $image.repository (empty $image.digest | ternary (printf ":%s" ($image.tag | default (last .))) (printf "@%v" $image.digest)) | quote }}
{{- end }}

{{/* Labels or annotations. Their values must be text, even where YAML reads a number. */}}
{{- define "toposched.texts" -}}
{{- range $key, $value := . }}
{{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}

{{- define "toposched.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* kube-scheduler.yaml, for this release. */}}
{{- define "toposched.schedulerConfig" -}}
{{- $config := .Files.Get "kube-scheduler.yaml" | replace ":9480" (printf ":%d" (int .Values.ports.extender)) | fromYaml }}
{{- $profiles := list (dict "schedulerName" .Values.scheduler.name) }}
{{- if .Values.scheduler.serveHamiName }}
{{- $profiles = append $profiles (dict "schedulerName" "hami-scheduler") | uniq }}
{{- end }}
{{- $_ := set $config "profiles" $profiles }}
{{- $_ = set $config "leaderElection" (dict "leaderElect" true "resourceName" "toposched-scheduler" "resourceNamespace" .Release.Namespace) }}
{{- $extender := first $config.extenders }}
{{- $_ = set $extender "managedResources" (concat $extender.managedResources .Values.scheduler.extraResources) }}
{{- toYaml $config }}
{{- end }}

{{/* A CEL expression: whether the pod names a resource that toposched manages. */}}
{{- define "toposched.wantsCards" -}}
{{- $names := list }}
{{- range (first (include "toposched.schedulerConfig" . | fromYaml).extenders).managedResources }}
{{- $names = append $names .name }}
{{- end -}}
(object.spec.containers + object.spec.?initContainers.orValue([])).exists(container, container.?resources.?limits.orValue({}).exists(name, name in {{ toJson $names }}))
{{- end }}
