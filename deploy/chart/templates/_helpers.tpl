{{/* The labels of one component. A cluster has one Cistern, so names do not carry the release's. */}}
{{- define "cistern.labels" -}}
app.kubernetes.io/name: cistern
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* An image's name in global.imageRegistry, if that is set. Called with (list $ name). */}}
{{- define "cistern.inRegistry" -}}
{{- $name := index . 1 }}
{{- with ((index . 0).Values.global).imageRegistry }}
{{- $name = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $name "") }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "cistern.imageName" -}}
{{- $image := .Values.image }}
{{- $version := ternary (print "@" $image.digest) (print ":" ($image.tag | default .Chart.AppVersion)) (not (empty $image.digest)) }}
{{- include "cistern.inRegistry" (list . (print $image.repository $version)) }}
{{- end }}

{{- define "cistern.image" -}}
image: {{ include "cistern.imageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* A pod's labels and annotations, in which Cistern's own win. Called with (list name componentValues ownAnnotations). */}}
{{- define "cistern.podMetadata" -}}
{{- $component := index . 1 -}}
labels: {{- toYaml (merge (include "cistern.labels" (index . 0) | fromYaml) ($component.podLabels | default dict)) | nindent 2 }}
{{- with merge (index . 2) ($component.podAnnotations | default dict) }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The pod settings that all components take. Called with (list $ componentValues). */}}
{{- define "cistern.pod" -}}
{{- $root := index . 0 }}
{{- $component := index . 1 -}}
priorityClassName: {{ $component.priorityClassName | quote }}
terminationGracePeriodSeconds: 120
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
nodeSelector: {{ toJson (merge (dict) $component.nodeSelector (dict "kubernetes.io/os" "linux")) }}
tolerations: {{ toJson $component.tolerations }}
{{- with $component.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Called with the metrics port. A restart interrupts work on volumes, so it takes five minutes of silence. */}}
{{- define "cistern.endpoints" -}}
ports:
  - {name: metrics, containerPort: {{ . }}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 15
  failureThreshold: 6
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 30
  timeoutSeconds: 25
  failureThreshold: 10
{{- end }}

{{- define "cistern.notRoot" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Keeps a component's replicas on different nodes. */}}
{{- define "cistern.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "cistern.labels" . | nindent 8 }}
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
  image: {{ include "cistern.inRegistry" (list $root $sidecar.image) | quote }}
  args:
    - --csi-address=/csi/csi.sock
    - --leader-election
    {{- /* docs/performance.md gives the reasons for these. */}}
    - --timeout=300s
    - --kube-api-qps=50
    - --kube-api-burst=100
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

{{/* Under kubelet's directory, since mounts made there reach the host. */}}
{{- define "cistern.snapshotDir" -}}
{{ .Values.node.kubeletDir }}/plugins/csi.cistern.dev/snapshots
{{- end }}

{{- define "cistern.shareConfig" -}}
image: {{ include "cistern.imageName" . | quote }}
serverImages: {{ toJson .Values.sharedVolumes.serverImages }}
externalServers: {{ toJson .Values.sharedVolumes.externalServers }}
clientNetworks: {{ toJson .Values.shares.clientNetworks }}
consumers: {{ .Values.webhook.enabled }}
sync: {{ .Values.sync.enabled }}
snapshotDir: {{ include "cistern.snapshotDir" . | quote }}
pods:
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  tolerations: {{ toJson .Values.sharedVolumes.tolerations }}
  serverPriorityClassName: {{ .Values.shares.priorityClassName | quote }}
  serverResources: {{ toJson .Values.shares.resources }}
  syncResources: {{ toJson .Values.sync.resources }}
{{- end }}

{{/* Gives an account a role. Called with (list $ kind name account). */}}
{{- define "cistern.binding" -}}
{{- $namespace := (index . 0).Release.Namespace -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  name: {{ index . 2 }}
  {{- if eq (index . 1) "Role" }}
  namespace: {{ $namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects:
  - {kind: ServiceAccount, name: {{ index . 3 }}, namespace: {{ $namespace }}}
{{- end }}

{{/* The config's backupTargets. Commands find a target's Secret by the last part of its secretDir. */}}
{{- define "cistern.backupTargets" -}}
{{- range .Values.backupTargets }}
- {{ set (omit . "secretName" "nodeSecretName") "secretDir" (print "/etc/cistern-secrets/" .secretName) | toJson }}
{{- end }}
{{- end }}

{{- define "cistern.backupSecretMounts" -}}
{{- $names := list }}
{{- range .Values.backupTargets }}{{ $names = append $names .secretName }}{{ end }}
{{- range uniq $names }}
- {name: backup-{{ sha256sum . | trunc 8 }}, mountPath: /etc/cistern-secrets/{{ . }}, readOnly: true}
{{- end }}
{{- end }}

{{/* Optional, so that a missing Secret stops only backups. Called with (list $ keyThatNamesTheSecret). */}}
{{- define "cistern.backupSecrets" -}}
{{- $key := index . 1 }}
{{- $secrets := dict }}
{{- range (index . 0).Values.backupTargets }}
{{- $own := get . $key | default .secretName }}
{{- if ne (get $secrets .secretName | default $own) $own }}{{ fail "backupTargets with one secretName need one nodeSecretName" }}{{ end }}
{{- $_ := set $secrets .secretName $own }}
{{- end }}
{{- range $name, $own := $secrets }}
- {name: backup-{{ sha256sum $name | trunc 8 }}, secret: {secretName: {{ quote $own }}, optional: true}}
{{- end }}
{{- end }}
