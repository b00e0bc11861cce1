{{- $config := toYaml (dict "pools" .Values.pools) }}
{{- $kubelet := .Values.node.kubeletDir -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: cistern-node
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cistern.labels" "node" | nindent 4 }}
data:
  config.yaml: | {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cistern-node
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cistern.labels" "node" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "cistern.labels" "node" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cistern.labels" "node" | nindent 8 }}
      annotations:
        cistern.dev/config-checksum: {{ sha256sum $config }}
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
            - --transfer-rate={{ . }}
            {{- end }}
            - --host-lvm
            - --cgroup-root=/host/cgroup
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: RUST_LOG, value: {{ .Values.logLevel | quote }}}
            {{- /* After a burst of work, each thread's own heap would stay resident. */}}
            - {name: MALLOC_ARENA_MAX, value: "1"}
          resources: {{ toJson .Values.node.resources }}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: config, mountPath: /etc/cistern, readOnly: true}
            - {name: cgroup, mountPath: /host/cgroup}
            - {name: dev, mountPath: /dev}
            - {name: kubelet, mountPath: {{ quote $kubelet }}, mountPropagation: Bidirectional}
            - {name: state, mountPath: {{ quote .Values.node.stateDir }}}
            {{- range $index, $pool := .Values.pools }}{{ if $pool.path }}
            - {name: pool-{{ $index }}, mountPath: {{ quote $pool.path }}}
            {{- end }}{{ end }}
      volumes:
        - {name: config, configMap: {name: cistern-node}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: kubelet, hostPath: {path: {{ quote $kubelet }}, type: Directory}}
        - {name: state, hostPath: {path: {{ quote .Values.node.stateDir }}, type: DirectoryOrCreate}}
        {{- range $index, $pool := .Values.pools }}{{ if $pool.path }}
        - {name: pool-{{ $index }}, hostPath: {path: {{ quote $pool.path }}, type: DirectoryOrCreate}}
        {{- end }}{{ end }}
