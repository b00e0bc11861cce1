{{- if .Values.webhook.enabled -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: cistern-webhook
webhooks:
  - name: shared-volumes.cistern.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # An annotated pod must not start without its volumes. Other pods never reach the webhook.
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    matchConditions:
      - name: asks-for-a-shared-volume
        expression: >-
          has(object.metadata.annotations) &&
          ('sharedvolume.sv' in object.metadata.annotations || 'sharedvolume.csv' in object.metadata.annotations)
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: cistern-webhook, port: 9443, path: /pods}
  {{- if .Values.replicas.enabled }}
  - name: legs.cistern.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # It adds only a preference, and a failover must not wait for a webhook that was on the lost node.
    failurePolicy: Ignore
    timeoutSeconds: 2
    matchConditions:
      - name: has-a-claim-and-no-node
        expression: >-
          object.spec.?nodeName.orValue('') == '' && object.spec.?volumes.orValue([]).exists(it, has(it.persistentVolumeClaim))
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: cistern-webhook, port: 9443, path: /legs}
  {{- end }}
---
# The webhook keeps its certificates here.
apiVersion: v1
kind: Secret
metadata:
  name: cistern-webhook
  namespace: {{ .Release.Namespace }}
---
apiVersion: v1
kind: Service
metadata:
  name: cistern-webhook
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{- include "cistern.labels" "webhook" | nindent 4 }}
  ports:
    - {name: https, port: 9443}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cistern-webhook
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cistern.labels" "webhook" | nindent 4 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector:
    matchLabels: {{- include "cistern.labels" "webhook" | nindent 6 }}
  template:
    metadata:
      {{- include "cistern.podMetadata" (list "webhook" .Values.webhook dict) | nindent 6 }}
    spec:
      serviceAccountName: cistern-webhook
      {{- $pod := dict "affinity" .Values.webhook.affinity }}
      {{- range list "nodeSelector" "tolerations" "priorityClassName" }}
      {{- $_ := set $pod . (index $.Values.webhook . | default (index $.Values.controller .)) }}
      {{- end }}
      {{- include "cistern.pod" (list . $pod) | nindent 6 }}
      {{- include "cistern.notRoot" . | nindent 6 }}
      {{- include "cistern.spread" "webhook" | nindent 6 }}
      containers:
        - name: cistern
          {{- include "cistern.image" . | nindent 10 }}
          args: [webhook, --namespace={{ .Release.Namespace }}, "--address=[::]:9443"]
          env:
            - {name: RUST_LOG, value: {{ .Values.logLevel | quote }}}
          startupProbe: {tcpSocket: {port: 9443}, periodSeconds: 1, failureThreshold: 300}
          resources: {{ toJson .Values.webhook.resources }}
          {{- include "cistern.unprivileged" . | nindent 10 }}
{{- end }}
