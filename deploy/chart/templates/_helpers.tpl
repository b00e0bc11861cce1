{{/* The labels of one component. A cluster has one Cistern, so names do not carry the release's. */}}
{{- define "cistern.labels" -}}
app.kubernetes.io/name: cistern
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "cistern.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The pod settings that both components take. Called with (list $ componentValues). */}}
{{- define "cistern.pod" -}}
{{- $root := index . 0 }}
{{- $component := index . 1 -}}
priorityClassName: {{ $component.priorityClassName | quote }}
terminationGracePeriodSeconds: 120
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
nodeSelector: {{ toJson (merge (dict) $component.nodeSelector (dict "kubernetes.io/os" "linux")) }}
tolerations: {{ toJson $component.tolerations }}
{{- end }}

{{- define "cistern.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* One of the controller's stock sidecars. Called with (list $ name flags...). */}}
{{- define "cistern.sidecar" -}}
{{- $root := index . 0 }}
{{- $name := index . 1 }}
{{- $sidecar := index $root.Values.sidecars $name -}}
- name: {{ $name }}
  image: {{ $sidecar.image | quote }}
  args:
    - --csi-address=/csi/csi.sock
    - --leader-election
    - --timeout=60s
    {{- range concat (slice . 2) $sidecar.extraArgs }}
    - {{ quote . }}
    {{- end }}
  env:
    - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  resources: {{ toJson $root.Values.sidecars.resources }}
  {{- include "cistern.unprivileged" $root | nindent 2 }}
  volumeMounts:
    - {name: socket, mountPath: /csi}
{{- end }}
