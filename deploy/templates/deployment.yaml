{{- $ports := .Values.ports }}
{{- $everywhere := ternary "[::]" "" .Values.ipv6 }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: toposched-scheduler
  namespace: {{ .Release.Namespace }}
data:
  config.yaml: |
    {{- include "toposched.schedulerConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "toposched.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "toposched.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toposched.selector" . | nindent 8 }}
      annotations:
        checksum/scheduler: {{ include "toposched.schedulerConfig" . | sha256sum | quote }}
        {{- include "toposched.texts" .Values.podAnnotations | indent 8 }}
    spec:
      serviceAccountName: toposched
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      # The Service's variables would begin with TOPOSCHED_, as our own do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "toposched.selector" . | nindent 14 }}
      containers:
        - name: toposched
          image: {{ include "toposched.image" (list .Values.image .Chart.AppVersion) }}
          args:
            - serve
            - --leader-elect
            - --log-format=json
            - --namespace={{ .Release.Namespace }}
            - --scheduler-name={{ .Values.scheduler.name }}
            - --hami-namespace={{ .Values.hami.namespace }}
            - --hami-config={{ .Values.hami.config }}
            {{- with .Values.managedNodes }}
            - {{ printf "--node-selector=%s" . | quote }}
            {{- end }}
            {{- range (.Values.dra | default dict).drivers }}
            - {{ printf "--dra-driver=%s" . | quote }}
            {{- end }}
            - --listen=127.0.0.1:{{ $ports.extender }}
            - --admin-listen={{ $everywhere }}:{{ $ports.admin }}
            - --peer-listen=$(POD_IP):{{ $ports.peer }}
            - --webhook-listen={{ $everywhere }}:{{ $ports.webhook }}
            - --secret={{ include "toposched.secret" . }}
            {{- if .Values.certManager.enabled }}
            - --tls-cert=/etc/toposched/tls/tls.crt
            - --tls-key=/etc/toposched/tls/tls.key
            {{- else }}
            - --tls-secret={{ include "toposched.tlsSecret" . }}
            {{- end }}
            {{- with include "toposched.volcanoConfigMap" . }}
            - --volcano-config={{ $.Values.volcano.namespace }}/{{ . }}
            {{- end }}
            {{- if .Values.volcano.enabled }}
            - --volcano-listen={{ $everywhere }}:{{ $ports.volcano }}
            - --publish-capacity
            {{- if .Values.volcano.preemption }}
            - --millicards
            {{- end }}
            {{- end }}
            {{- if dig "autoscaler" "enabled" false .Values.AsMap }}
            - --placeholders
            {{- end }}
            {{- if not (dig "metrics" "perPod" true .Values.AsMap) }}
            - --pod-metrics=false
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with .Values.logLevel }}
            - {name: TOPOSCHED_LOG, value: {{ quote . }}}
            {{- end }}
          lifecycle:
            # Callers go on coming until they have all seen the pod leave the Service.
            preStop: {sleep: {seconds: 5}}
          ports:
            {{- range $name, $port := omit $ports "extender" }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          resources: {{ toJson .Values.resources }}
          {{- if .Values.certManager.enabled }}
          volumeMounts:
            - {name: tls, mountPath: /etc/toposched/tls, readOnly: true}
          {{- end }}
          {{- include "toposched.confinement" . | nindent 10 }}
        - name: kube-scheduler
          {{- $version := regexFind "^v[0-9]+[.][0-9]+[.][0-9]+" .Capabilities.KubeVersion.Version }}
          image: {{ include "toposched.image" (list .Values.scheduler.image $version) }}
          command: [kube-scheduler]
          args:
            - --config=/etc/toposched/scheduler/config.yaml
            - --authentication-skip-lookup
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 5
          resources: {{ toJson .Values.scheduler.resources }}
          volumeMounts:
            - {name: scheduler, mountPath: /etc/toposched/scheduler, readOnly: true}
          {{- include "toposched.confinement" . | nindent 10 }}
      volumes:
        {{- if .Values.certManager.enabled }}
        - {name: tls, secret: {secretName: toposched-tls}}
        {{- end }}
        - {name: scheduler, configMap: {name: toposched-scheduler}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "toposched.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "toposched.selector" . | nindent 6 }}
