{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "toposched.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "toposched.metadata" . | nindent 2 }}
spec:
  secretName: toposched-tls
  commonName: toposched
  isCA: true
  dnsNames: [{{ include "toposched.host" . }}]
  issuerRef: {name: toposched}
  # A renewal keeps the key and the name, so callers trust the old and the new certificate alike.
  privateKey: {rotationPolicy: Never}
{{- end }}
