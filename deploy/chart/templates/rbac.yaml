{{- range list "controller" "node" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cistern-{{ . }}
  namespace: {{ $.Release.Namespace }}
  {{- /* See rbac-uninstall.yaml. */}}
  {{- if eq . "controller" }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
---
{{ include "cistern.binding" (list $ "ClusterRole" (print "cistern-" .) (print "cistern-" .)) }}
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
  # Its UID is the cluster's identity, which storage is labelled with.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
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
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [create, patch, delete]}
  - {apiGroups: [cistern.dev], resources: [sharedvolumes, clustersharedvolumes], verbs: [get, list, watch, patch]}
  - {apiGroups: [cistern.dev], resources: [sharedvolumes/status, clustersharedvolumes/status], verbs: [patch]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [sharedvolumes.cistern.dev, clustersharedvolumes.cistern.dev]
    verbs: [get]
  - {apiGroups: [cistern.dev], resources: [exportpolicies, snapshotpolicies, volumereferences], verbs: [get, list, watch]}
  - {apiGroups: [cistern.dev], resources: [mirrorrelationships], verbs: [get, list, watch, patch]}
  - {apiGroups: [cistern.dev], resources: [mirrorrelationships/status], verbs: [patch]}
  # Its UID is the cluster's identity, which backups are marked with.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # Tenants' limits and reports, and the pods whose claims must fit on one node
  - {apiGroups: [""], resources: [resourcequotas, pods], verbs: [list, watch]}
  - {apiGroups: [cistern.dev], resources: [volumereports], verbs: [get, list, watch, create, patch, delete]}
  # Operations
  - {apiGroups: [cistern.dev], resources: [moves, drains, adoptions, reverts, failovers], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [topolvm.io, topolvm.cybozu.com], resources: [logicalvolumes], verbs: [list, patch, delete]}
  - {apiGroups: [local.openebs.io], resources: [lvmvolumes], verbs: [list, patch, delete]}
  # To find the claim that a volume of Velero's data mover is for
  - {apiGroups: [velero.io], resources: [datadownloads], verbs: [get]}
  # To end the pods whose access is withdrawn, past any disruption budget
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- if .Values.snapshots.enabled }}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, create, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [create]}
  {{- end }}
  {{- if .Values.nodeFinalize }}
  - {apiGroups: [cistern.dev], resources: [nodepools], verbs: [delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [delete]}
  {{- end }}
  # The sidecars, which share its pod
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
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, patch, delete]}
  # The servers of shares
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cistern-share-clients], verbs: [get, create, patch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], resourceNames: [cistern-share-clients], verbs: [get, create, patch]}
  - {apiGroups: [cilium.io], resources: [ciliumnetworkpolicies], resourceNames: [cistern-share-clients], verbs: [get, create, patch]}
  {{- if .Values.replicas.enabled }}
  # To hold a PersistentVolume while it is made again without its node affinity
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, delete]}
  {{- end }}
  # The sidecars
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [get, list, watch, create, update, delete]}
  # To find the Deployment that owns the capacity objects.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
---
{{ include "cistern.binding" (list . "Role" "cistern-controller" "cistern-controller") }}
