{{- $monitor := .Values.monitoring.serviceMonitor }}
{{- if $monitor.enabled }}
{{- range $role := list "controller" "node" }}
{{- with int (index $.Values $role).metricsPort }}
---
apiVersion: v1
kind: Service
metadata:
  name: cistern-{{ $role }}-metrics
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cistern.labels" "metrics" | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "cistern.labels" $role | nindent 4 }}
  ports:
    - {name: metrics, port: {{ . }}, targetPort: metrics}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: cistern
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $monitor.labels }}
spec:
  selector:
    matchLabels: {{- include "cistern.labels" "metrics" | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      # A metric's own namespace and node must win over those of the pod that reports it.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cistern-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.dashboard.labels }}
data:
  cistern.json: | {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
