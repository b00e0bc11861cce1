{{- /* Helm deletes roles before the controllers hear that they are to stop. This one stays, for them to release claims. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cistern-uninstall
  annotations: {helm.sh/resource-policy: keep}
rules:
  - {apiGroups: [apps], resources: [deployments], resourceNames: [cistern-controller], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [{{ quote .Release.Namespace }}], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cistern-uninstall
  annotations: {helm.sh/resource-policy: keep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cistern-uninstall}
subjects:
  - {kind: ServiceAccount, name: cistern-controller, namespace: {{ .Release.Namespace }}}
