{{- $config := dict "pools" (.Values.pools | default list) }}
{{- $pools := $config.pools }}
{{- $nodes := dict }}
{{- range $node, $own := .Values.nodePools }}
{{- $_ := set $nodes $node (dict "pools" $own) }}
{{- $_ := set $config "nodes" $nodes }}
{{- $pools = concat $pools $own }}
{{- end }}
{{- if .Values.backupTargets }}{{ $_ := set $config "backupTargets" (include "cistern.backupTargets" . | fromYamlArray) }}{{ end }}
{{- /* All nodes run the same pod, so it mounts the file pools of them all. */}}
{{- $paths := list }}
{{- range $pools }}{{ with .path }}{{ $paths = append $paths (clean .) }}{{ end }}{{ end }}
{{- $paths = without ($paths | uniq | sortAlpha) (clean .Values.node.stateDir) }}
{{- $kubelet := .Values.node.kubeletDir -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: cistern-node
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cistern.labels" "node" | nindent 4 }}
data:
  config.yaml: | {{- toYaml $config | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cistern-node
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cistern.labels" "node" | nindent 4 }}
spec:
  {{- with .Values.node.updateStrategy }}
  updateStrategy: {{ toJson . }}
  {{- end }}
  selector:
    matchLabels: {{- include "cistern.labels" "node" | nindent 6 }}
  template:
    metadata:
      {{- include "cistern.podMetadata" (list "node" .Values.node dict) | nindent 6 }}
    spec:
      serviceAccountName: cistern-node
      {{- include "cistern.pod" (list . .Values.node) | nindent 6 }}
      # The host's lvm is reached through process 1. NFS mounts belong to a network namespace and must outlive this pod.
      hostPID: true
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: cistern
          {{- include "cistern.image" . | nindent 10 }}
          args:
            - node
            - --endpoint=unix://{{ $kubelet }}/plugins/csi.cistern.dev/csi.sock
            - --registration-dir={{ $kubelet }}/plugins_registry
            - --state-dir={{ .Values.node.stateDir }}
            - --snapshot-dir={{ include "cistern.snapshotDir" . }}
            - --config=/etc/cistern/config.yaml
            - --node-id=$(NODE_NAME)
            - --installation={{ .Values.installation }}
            - --orphan-grace={{ .Values.orphanGrace }}
            {{- range .Values.node.topologyLabels }}
            - --topology-label={{ . }}
            {{- end }}
            {{- if .Values.transfers.enabled }}
            - --peer-ip=$(HOST_IP)
            - --peer-port={{ .Values.transfers.port }}
            {{- end }}
            {{- with .Values.transfers.rate }}
            - --transfer-rate={{ toJson . | trimAll "\"" }}
            {{- end }}
            {{- if .Values.replicas.enabled }}
            {{- if not .Values.transfers.enabled }}{{ fail "replicas.enabled needs transfers.enabled" }}{{ end }}
            {{- if has (int .Values.replicas.port) (list (int .Values.transfers.port) (int .Values.node.metricsPort)) }}
            {{- fail "replicas.port must differ from transfers.port and node.metricsPort" }}
            {{- end }}
            - --replica-port={{ .Values.replicas.port }}
            - --resync-rate={{ toJson .Values.replicas.resyncRate | trimAll "\"" }}
            {{- end }}
            {{- if .Values.encryption.rotateWhileRunning }}
            - --requires-republish
            {{- end }}
            - --sample-interval={{ .Values.node.sampleInterval }}
            - --host-lvm
            - --share-firewall
            - --cgroup-root=/host/sys/fs/cgroup
            - --log-format={{ .Values.logFormat }}
          {{- with int .Values.node.metricsPort }}
            - "--metrics-address=[::]:{{ . }}"
          {{- include "cistern.endpoints" . | nindent 10 }}
          {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: RUST_LOG, value: {{ .Values.logLevel | quote }}}
            {{- /* After a burst of work, each thread's own heap would stay resident. */}}
            - {name: MALLOC_ARENA_MAX, value: "1"}
          resources: {{ toJson .Values.node.resources }}
          securityContext: {privileged: true}
          volumeMounts:
            {{- /* Without a subPath, so that changes reach the running agent. */}}
            - {name: config, mountPath: /etc/cistern, readOnly: true}
            - {name: sys-fs, mountPath: /host/sys/fs}
            - {name: dev, mountPath: /dev}
            - {name: kubelet, mountPath: {{ quote $kubelet }}, mountPropagation: Bidirectional}
            - {name: state, mountPath: {{ quote .Values.node.stateDir }}}
            {{- range $index, $path := $paths }}
            - {name: pool-{{ $index }}, mountPath: {{ quote $path }}}
            {{- end }}
            {{- with include "cistern.backupSecretMounts" . }}{{ trim . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: cistern-node}}
        # The cgroups, for I/O limits, and selinuxfs where the host has it, for mount.nfs.
        - {name: sys-fs, hostPath: {path: /sys/fs, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: kubelet, hostPath: {path: {{ quote $kubelet }}, type: Directory}}
        - {name: state, hostPath: {path: {{ quote .Values.node.stateDir }}, type: DirectoryOrCreate}}
        {{- range $index, $path := $paths }}
        - {name: pool-{{ $index }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with include "cistern.backupSecrets" (list . "nodeSecretName") }}{{ trim . | nindent 8 }}{{ end }}
