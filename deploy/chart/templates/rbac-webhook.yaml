{{- if .Values.webhook.enabled -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cistern-webhook
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cistern-webhook
rules:
  - {apiGroups: [cistern.dev], resources: [sharedvolumes, clustersharedvolumes], verbs: [get]}
  {{- if .Values.replicas.enabled }}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [cistern.dev], resources: [logicalvolumes], verbs: [get]}
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [cistern-webhook]
    verbs: [get, list, watch, patch]
---
{{ include "cistern.binding" (list . "ClusterRole" "cistern-webhook" "cistern-webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cistern-webhook
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [cistern-webhook], verbs: [get, patch]}
---
{{ include "cistern.binding" (list . "Role" "cistern-webhook" "cistern-webhook") }}
---
# The controller makes the claims of the pods that the webhook has changed.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cistern-consumers
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, delete]}
---
{{ include "cistern.binding" (list . "ClusterRole" "cistern-consumers" "cistern-controller") }}
{{- end }}
