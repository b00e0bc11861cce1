{{- if .Values.sync.enabled -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cistern-sync
rules:
  # Only by name: those that sources refer to.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
{{ include "cistern.binding" (list . "ClusterRole" "cistern-sync" "cistern-controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cistern-sync
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
{{ include "cistern.binding" (list . "Role" "cistern-sync" "cistern-controller") }}
{{- end }}
