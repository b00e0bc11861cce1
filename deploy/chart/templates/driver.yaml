apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.cistern.dev
spec:
  attachRequired: false
  storageCapacity: true
  seLinuxMount: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
{{- range .Values.storageClasses }}
{{- $parameters := dict }}
{{- $nfs := false }}
{{- range $key, $value := .parameters }}
{{- if not (kindIs "string" $value) }}{{ fail (printf "storage class parameter %s must be a string; put its value in quotes" $key) }}{{ end }}
{{- $_ := set $parameters $key $value }}
{{- if eq (lower $key) "server" }}{{ $nfs = true }}{{ end }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ required "each of storageClasses needs a name" .name | quote }}
  {{- if .default }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: csi.cistern.dev
parameters: {{ toJson $parameters }}
mountOptions: {{ toJson (.mountOptions | default list) }}
allowVolumeExpansion: true
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ .volumeBindingMode | default (ternary "Immediate" "WaitForFirstConsumer" $nfs) }}
{{- end }}
