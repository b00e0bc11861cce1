apiVersion: v1
kind: ConfigMap
metadata:
  name: cistern-shares
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cistern.labels" "controller" | nindent 4 }}
data:
  shares.yaml: | {{- include "cistern.shareConfig" . | nindent 4 }}
{{- if .Values.sync.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cistern-sync
  namespace: {{ .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: share-sync}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "cistern.labels" "controller" | nindent 14 }}
{{- end }}
