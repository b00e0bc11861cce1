{{- if .Values.snapshotMetadata.enabled }}
{{- if not (and .Values.snapshots.enabled .Values.transfers.enabled) }}
{{- fail "snapshotMetadata needs snapshots.enabled and transfers.enabled" }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  name: cistern-snapshot-metadata
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cistern.labels" "controller" | nindent 4 }}
spec:
  selector: {{- include "cistern.labels" "controller" | nindent 4 }}
  ports:
    - {name: grpc, port: 6443, targetPort: snapshot-meta}
---
{{- /* Backup tools look it up by the driver's name. */}}
apiVersion: cbt.storage.k8s.io/v1beta1
kind: SnapshotMetadataService
metadata:
  name: csi.cistern.dev
spec:
  address: cistern-snapshot-metadata.{{ .Release.Namespace }}.svc:6443
  audience: csi.cistern.dev
  caCert: {{ required "snapshotMetadata needs a caCert" .Values.snapshotMetadata.caCert | b64enc }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cistern-snapshot-metadata
rules:
  - {apiGroups: [cbt.storage.k8s.io], resources: [snapshotmetadataservices], resourceNames: [csi.cistern.dev], verbs: [get]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
{{ include "cistern.binding" (list . "ClusterRole" "cistern-snapshot-metadata" "cistern-controller") }}
{{- end }}
