{{- range list "controller" "node" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cistern-{{ . }}
  namespace: {{ $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cistern-{{ . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cistern-{{ . }}}
subjects:
  - {kind: ServiceAccount, name: cistern-{{ . }}, namespace: {{ $.Release.Namespace }}}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cistern-node
rules:
  - {apiGroups: [cistern.dev], resources: [logicalvolumes, nfsvolumes, logicalsnapshots, nfssnapshots], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [cistern.dev], resources: [nodepools], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # The sweep removes nothing that a PersistentVolume names.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cistern-controller
rules:
  # Cistern
  - {apiGroups: [cistern.dev], resources: [logicalvolumes, nfsvolumes, logicalsnapshots, nfssnapshots], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [cistern.dev], resources: [nodepools], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumes, nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if .Values.nodeFinalize }}
  - {apiGroups: [cistern.dev], resources: [nodepools], verbs: [delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  {{- end }}
  # The sidecars, which share its pod
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [update]}
  - {apiGroups: [""], resources: [events], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattributesclasses], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  {{- if .Values.snapshots.enabled }}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotcontents], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [update, patch]}
  {{- end }}
  {{- if .Values.snapshots.groups }}
  - {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotclasses], verbs: [get, list, watch]}
  - {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotcontents], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotcontents/status], verbs: [update, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cistern-controller
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [get, list, watch, create, update, delete]}
  # To find the Deployment that owns the capacity objects.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cistern-controller
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cistern-controller}
subjects:
  - {kind: ServiceAccount, name: cistern-controller, namespace: {{ .Release.Namespace }}}
