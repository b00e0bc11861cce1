{{- $rule := .Values.monitoring.prometheusRule }}
{{- if $rule.enabled }}
{{- /* These are Prometheus' templates, which Helm must pass on as they are. */}}
{{- $node := "{{ $labels.node }}" }}
{{- $pool := "{{ $labels.pool }} on {{ $labels.node }}" }}
{{- $object := "{{ $labels.namespace }}/{{ $labels.name }}" }}
{{- $percent := "{{ $value | humanizePercentage }}" }}
{{- $time := "{{ $value | humanizeDuration }}" -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: cistern
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $rule.labels }}
spec:
  groups:
    - name: cistern
      # Every controller replica reports the same gauges, hence the max.
      rules:
        - alert: CisternPoolUnusable
          expr: max by (node, pool) (cistern_pool_usable) == 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Pool {{ $pool }} cannot be used; its NodePools says why.
            runbook_url: {{ print $rule.runbookUrl "#a-dead-disk" | quote }}
        # A thin pool grows at 80%, so above that it has failed to.
        - alert: CisternPoolNearlyFull
          expr: max by (node, pool) (cistern_pool_data_used_ratio) > 0.85
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Pool {{ $pool }} is {{ $percent }} full.
            runbook_url: {{ print $rule.runbookUrl "#a-full-pool" | quote }}
        # Only thin pools have metadata. A full thick pool harms no volume that it holds.
        - alert: CisternThinPoolFull
          expr: max by (node, pool) (cistern_pool_data_used_ratio and cistern_pool_metadata_used_ratio) > 0.95
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: Thin pool {{ $pool }} is {{ $percent }} full, and writes to it will soon fail.
            runbook_url: {{ print $rule.runbookUrl "#a-full-pool" | quote }}
        - alert: CisternThinMetadataFull
          expr: max by (node, pool) (cistern_pool_metadata_used_ratio) > 0.85
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The metadata of thin pool {{ $pool }} is {{ $percent }} full.
            runbook_url: {{ print $rule.runbookUrl "#a-full-pool" | quote }}
        - alert: CisternOrphans
          expr: max by (problem) (cistern_orphans) > 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: There are orphans of the kind {{ "{{ $labels.problem }}" }}; run `cistern orphans`.
            runbook_url: {{ print $rule.runbookUrl "#orphans-or-damage" | quote }}
        - alert: CisternDamage
          expr: max by (node) (cistern_damaged) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Something that Cistern has stored is damaged on {{ $node }}; run `cistern pools`.
            runbook_url: {{ print $rule.runbookUrl "#orphans-or-damage" | quote }}
        # The other codes answer a wrong request, a full pool or work that is still under way.
        - alert: CisternCallsFailing
          expr: >-
            sum by (node, method) (rate(cistern_rpc_duration_seconds_count{code=~"Internal|Unknown|DataLoss|Unavailable"}[10m]))
            / sum by (node, method) (rate(cistern_rpc_duration_seconds_count[10m])) > 0.25
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Calls of {{ "{{ $labels.method }}" }} are failing on {{ $node }}.
            runbook_url: {{ print $rule.runbookUrl "#failing-calls" | quote }}
        - alert: CisternBackupOld
          expr: max by (namespace, name) (cistern_backup_age_seconds) > {{ int $rule.backupAgeSeconds }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Claim {{ $object }} has had no good backup for {{ $time }}.
            runbook_url: {{ print $rule.runbookUrl "#an-old-backup" | quote }}
        - alert: CisternReplicasDegraded
          expr: max by (namespace, name) (cistern_legs_in_service) < max by (namespace, name) (cistern_legs_wanted)
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Claim {{ $object }} has fewer legs in service than it should.
            runbook_url: {{ print $rule.runbookUrl "#too-few-legs" | quote }}
        - alert: CisternReplicasUnavailable
          expr: max by (namespace, name) (cistern_legs_in_service) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: Claim {{ $object }} has no leg in service, and its pods wait.
            runbook_url: {{ print $rule.runbookUrl "#too-few-legs" | quote }}
        - alert: CisternMirrorBehind
          expr: max by (namespace, name) (cistern_mirror_lag_seconds) > {{ int $rule.mirrorLagSeconds }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Mirror {{ $object }} is {{ $time }} behind.
            runbook_url: {{ print $rule.runbookUrl "#a-mirror-or-a-sync-that-is-behind" | quote }}
        - alert: CisternSyncBehind
          expr: max by (namespace, name) (cistern_sync_lag_seconds) > {{ int $rule.syncLagSeconds }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Shared volume {{ $object }} is {{ $time }} behind its source.
            runbook_url: {{ print $rule.runbookUrl "#a-mirror-or-a-sync-that-is-behind" | quote }}
        {{- /* The jobs are named after the ServiceMonitor's Services. */}}
        {{- if .Values.monitoring.serviceMonitor.enabled }}
        - alert: CisternAgentDown
          expr: max by (node) (up{job="cistern-node-metrics"}) == 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The agent on {{ $node }} does not answer.
            runbook_url: {{ print $rule.runbookUrl "#a-dead-node" | quote }}
        {{- if int .Values.controller.metricsPort }}
        - alert: CisternControllerDown
          expr: absent(up{job="cistern-controller-metrics"} == 1)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: No controller answers, so the alerts on pools, orphans and lag are blind.
            runbook_url: {{ print $rule.runbookUrl "#failing-calls" | quote }}
        {{- end }}
        {{- end }}
{{- end }}
