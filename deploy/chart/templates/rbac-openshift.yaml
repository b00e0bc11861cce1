{{- /* The pods of shares get no token. They have accounts so that OpenShift can admit them. */}}
{{- range list "server" "sync" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cistern-share-{{ . }}
  namespace: {{ $.Release.Namespace }}
automountServiceAccountToken: false
---
{{- end }}
{{- /* OpenShift admits a pod only under a security context constraint. On other clusters these roles allow nothing. */}}
{{- range $constraint, $accounts := dict "privileged" (list "node" "share-server") "nonroot-v2" (list "controller" "webhook" "share-sync") }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cistern-scc-{{ $constraint }}
  namespace: {{ $.Release.Namespace }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ $constraint }}], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cistern-scc-{{ $constraint }}
  namespace: {{ $.Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cistern-scc-{{ $constraint }}}
subjects:
  {{- range $accounts }}
  - {kind: ServiceAccount, name: cistern-{{ . }}, namespace: {{ $.Release.Namespace }}}
  {{- end }}
---
{{- end }}
