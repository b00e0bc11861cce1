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
      labels: {{- include "cistern.labels" "controller" | nindent 8 }}
    spec:
      serviceAccountName: cistern-controller
      {{- include "cistern.pod" (list . .Values.controller) | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "cistern.labels" "controller" | nindent 14 }}
      containers:
        - name: cistern
          {{- include "cistern.image" . | nindent 10 }}
          args:
            - controller
            - --endpoint=unix:///csi/csi.sock
            - --state-dir=/csi/state
            - --namespace={{ .Release.Namespace }}
            - --installation={{ .Values.installation }}
          env:
            - {name: RUST_LOG, value: {{ .Values.logLevel | quote }}}
          resources: {{ toJson .Values.controller.resources }}
          {{- include "cistern.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: provisioner
          image: {{ .Values.sidecars.provisioner.image | quote }}
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --timeout=60s
            # The leak guard finds the claim through this.
            - --extra-create-metadata
            - --strict-topology
            - --immediate-topology=false
            - --enable-capacity
            - --capacity-ownerref-level=2
            {{- range .Values.sidecars.provisioner.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          resources: {{ toJson .Values.sidecars.resources }}
          {{- include "cistern.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - {name: socket, emptyDir: {}}
