{{- if .Values.tenants.roles }}
# Kubernetes adds these rules to its roles view, edit and admin. They name only resources that have a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cistern-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [cistern.dev]
    resources: [volumereports, sharedvolumes, mirrorrelationships, volumereferences]
    verbs: [get, list, watch]
  # For `explain`
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cistern-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [cistern.dev]
    resources: [mirrorrelationships, volumereferences{{ if .Values.tenants.sharedVolumes }}, sharedvolumes{{ end }}]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
