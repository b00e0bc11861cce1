apiVersion: apps/v1
kind: Deployment
metadata:
  name: cistern-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cistern.labels" "controller" | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "cistern.labels" "controller" | nindent 6 }}
  template:
    metadata:
      {{- $checksum := dict "cistern.dev/config-checksum" (include "cistern.shareConfig" . | sha256sum) }}
      {{- include "cistern.podMetadata" (list "controller" .Values.controller $checksum) | nindent 6 }}
    spec:
      serviceAccountName: cistern-controller
      {{- include "cistern.pod" (list . .Values.controller) | nindent 6 }}
      {{- include "cistern.notRoot" . | nindent 6 }}
      {{- include "cistern.spread" "controller" | nindent 6 }}
      containers:
        - name: cistern
          {{- include "cistern.image" . | nindent 10 }}
          args:
            - controller
            - --endpoint=unix:///csi/csi.sock
            - --state-dir=/csi/state
            - --namespace={{ .Release.Namespace }}
            - --deployment=cistern-controller
            - --installation={{ .Values.installation }}
            - --orphan-grace={{ .Values.orphanGrace }}
            - --share-config=/etc/cistern/shares.yaml
            - --config=/etc/cistern-node/config.yaml
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.replicas.enabled }}
            - --replace-legs-after={{ .Values.replicas.replaceAfter }}
            - --scrub-interval={{ .Values.replicas.scrubInterval }}
            {{- end }}
            {{- with .Values.tenants.allowance }}
            - --default-allowance={{ toJson . | trimAll "\"" }}
            {{- end }}
            {{- if .Values.nodeFinalize }}
            - --node-finalize
            {{- end }}
          {{- with int .Values.controller.metricsPort }}
            - "--metrics-address=[::]:{{ . }}"
          {{- include "cistern.endpoints" . | nindent 10 }}
          {{- end }}
          env:
            - {name: RUST_LOG, value: {{ .Values.logLevel | quote }}}
          resources: {{ toJson .Values.controller.resources }}
          {{- include "cistern.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: config, mountPath: /etc/cistern}
            - {name: node-config, mountPath: /etc/cistern-node}
            {{- with include "cistern.backupSecretMounts" . }}{{ trim . | nindent 12 }}{{ end }}
        {{- /* The leak guard finds the claim through --extra-create-metadata. */}}
        {{- include "cistern.sidecar" (list . "provisioner" "--extra-create-metadata" "--strict-topology"
              "--immediate-topology=false" "--enable-capacity" "--capacity-ownerref-level=2") | nindent 8 }}
        {{- /* Volumes grow while in use, so it need not watch every pod. */}}
        {{- include "cistern.sidecar" (list . "resizer" "--handle-volume-inuse-error=false") | nindent 8 }}
        {{- if .Values.snapshots.enabled }}
        {{- include "cistern.sidecar" (list . "snapshotter"
              (printf "--feature-gates=CSIVolumeGroupSnapshot=%t" .Values.snapshots.groups)) | nindent 8 }}
        {{- end }}
        {{- if .Values.snapshotMetadata.enabled }}
        {{- /* Every replica answers, so it elects no leader. */}}
        - name: snapshot-metadata
          image: {{ include "cistern.inRegistry" (list . .Values.sidecars.snapshotMetadata.image) | quote }}
          args:
            - --csi-address=/csi/csi.sock
            - --port=50051
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- range .Values.sidecars.snapshotMetadata.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: snapshot-meta, containerPort: 50051}
          resources: {{ toJson .Values.sidecars.resources }}
          {{- include "cistern.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: tls, mountPath: /tls, readOnly: true}
        {{- end }}
      volumes:
        {{- if .Values.snapshotMetadata.enabled }}
        - {name: tls, secret: {secretName: {{ required "snapshotMetadata needs a tlsSecret" .Values.snapshotMetadata.tlsSecret | quote }}}}
        {{- end }}
        - {name: socket, emptyDir: {}}
        - {name: config, configMap: {name: cistern-shares}}
        - {name: node-config, configMap: {name: cistern-node}}
        {{- with include "cistern.backupSecrets" (list . "secretName") }}{{ trim . | nindent 8 }}{{ end }}
