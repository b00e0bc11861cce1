{{/* A class's metadata. Called with (list class annotationThatMakesItTheDefault). */}}
{{- define "cistern.classMetadata" -}}
{{- $class := index . 0 -}}
name: {{ $class.name | quote }}
{{- with $class.labels }}
labels: {{ toJson . }}
{{- end }}
{{- with merge (ternary (dict (index . 1) "true") dict ($class.default | default false)) ($class.annotations | default dict) }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* YAML would read 0770 as a number, and yes as true. */}}
{{- define "cistern.parameters" -}}
{{- range $key, $value := . }}
{{- if not (kindIs "string" $value) }}{{ fail (printf "class parameter %s must be a string; put its value in quotes" $key) }}{{ end }}
{{- end }}
{{- toJson (. | default dict) }}
{{- end }}

{{- range $class := concat (.Values.storageClasses | default list) (.Values.volumeAttributesClasses | default list) }}
{{- range $key, $value := .parameters }}
{{- if and (eq (lower $key) "replicas") (gt (int $value) 1) (not $.Values.replicas.enabled) }}
{{- fail (printf "class %s has replicas, which need replicas.enabled" $class.name) }}
{{- end }}
{{- end }}
{{- end }}

{{- range .Values.storageClasses }}
{{- $nfs := false }}
{{- range $key, $_ := .parameters }}{{ if eq (lower $key) "server" }}{{ $nfs = true }}{{ end }}{{ end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {{- include "cistern.classMetadata" (list . "storageclass.kubernetes.io/is-default-class") | nindent 2 }}
provisioner: csi.cistern.dev
parameters: {{ include "cistern.parameters" .parameters }}
mountOptions: {{ toJson (.mountOptions | default list) }}
allowVolumeExpansion: true
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ .volumeBindingMode | default (ternary "Immediate" "WaitForFirstConsumer" $nfs) }}
{{- with .allowedTopologies }}
allowedTopologies: {{ toJson . }}
{{- end }}
{{- end }}

{{- range .Values.volumeSnapshotClasses }}
{{- if not $.Values.snapshots.enabled }}{{ fail "volumeSnapshotClasses need snapshots.enabled" }}{{ end }}
{{- $target := "" }}
{{- range $key, $value := .parameters }}{{ if eq (lower $key) "backuptarget" }}{{ $target = toString $value }}{{ end }}{{ end }}
{{- $isKnown := empty $target }}
{{- range $.Values.backupTargets }}{{ $isKnown = or $isKnown (eq .name $target) }}{{ end }}
{{- if not $isKnown }}{{ fail (printf "class %s names the backupTarget %s, which is not in backupTargets" .name $target) }}{{ end }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata: {{- include "cistern.classMetadata" (list . "snapshot.storage.kubernetes.io/is-default-class") | nindent 2 }}
driver: csi.cistern.dev
deletionPolicy: {{ .deletionPolicy | default (ternary "Delete" "Retain" (empty $target)) }}
parameters: {{ include "cistern.parameters" .parameters }}
{{- end }}

{{- range .Values.volumeAttributesClasses }}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {{- include "cistern.classMetadata" (list . "") | nindent 2 }}
driverName: csi.cistern.dev
parameters:
  {{- /* Helm reads large numbers as floats, and would print them with an exponent. */}}
  {{- range $key, $value := .parameters }}
  {{ $key }}: {{ toJson $value | trimAll "\"" | quote }}
  {{- end }}
{{- end }}
