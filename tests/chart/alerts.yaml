# For `promtool test rules`, beside the rules that everything.yaml renders. Each test has series that must not fire too.
rule_files: [rules.json]
tests:
  - interval: 1m
    input_series:
      - {series: 'cistern_pool_usable{node="n1", pool="bad", pod="a"}', values: 0x20 1x5}
      - {series: 'cistern_pool_usable{node="n1", pool="bad", pod="b"}', values: 0x20 1x5}
      - {series: 'cistern_pool_usable{node="n1", pool="good", pod="a"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 9m, alertname: CisternPoolUnusable, exp_alerts: []}
      - {eval_time: 22m, alertname: CisternPoolUnusable, exp_alerts: []}
      - eval_time: 11m
        alertname: CisternPoolUnusable
        exp_alerts:
          - exp_labels: {severity: critical, node: n1, pool: bad}
            exp_annotations:
              summary: Pool bad on n1 cannot be used; its NodePools says why.
              runbook_url: docs/runbooks.md#a-dead-disk

  - interval: 1m
    input_series:
      - {series: 'cistern_pool_data_used_ratio{node="n1", pool="full", pod="a"}', values: 0.9x20}
      - {series: 'cistern_pool_data_used_ratio{node="n1", pool="full", pod="b"}', values: 0.9x20}
      - {series: 'cistern_pool_data_used_ratio{node="n1", pool="growing", pod="a"}', values: 0.82x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: CisternPoolNearlyFull, exp_alerts: []}
      - eval_time: 16m
        alertname: CisternPoolNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, pool: full}
            exp_annotations:
              summary: Pool full on n1 is 90% full.
              runbook_url: docs/runbooks.md#a-full-pool

  - interval: 1m
    input_series:
      - {series: 'cistern_pool_data_used_ratio{node="n1", pool="thick", pod="a"}', values: 1x10}
      - {series: 'cistern_pool_data_used_ratio{node="n1", pool="data", pod="a"}', values: 0.97x10}
      - {series: 'cistern_pool_metadata_used_ratio{node="n1", pool="data", pod="a"}', values: 0.82x10}
      - {series: 'cistern_pool_data_used_ratio{node="n1", pool="metadata", pod="a"}', values: 0.9x10}
      - {series: 'cistern_pool_metadata_used_ratio{node="n1", pool="metadata", pod="a"}', values: 0.88x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: CisternThinPoolFull, exp_alerts: []}
      - eval_time: 3m
        alertname: CisternThinPoolFull
        exp_alerts:
          - exp_labels: {severity: critical, node: n1, pool: data}
            exp_annotations:
              summary: Thin pool data on n1 is 97% full, and writes to it will soon fail.
              runbook_url: docs/runbooks.md#a-full-pool
      - {eval_time: 4m, alertname: CisternThinMetadataFull, exp_alerts: []}
      - eval_time: 6m
        alertname: CisternThinMetadataFull
        exp_alerts:
          - exp_labels: {severity: critical, node: n1, pool: metadata}
            exp_annotations:
              summary: The metadata of thin pool metadata on n1 is 88% full.
              runbook_url: docs/runbooks.md#a-full-pool

  - interval: 1m
    input_series:
      - {series: 'cistern_orphans{problem="NoRecord", pod="a"}', values: 1x70}
      - {series: 'cistern_orphans{problem="NoRecord", pod="b"}', values: 1x70}
      - {series: 'cistern_orphans{problem="NoOwner", pod="a"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: CisternOrphans, exp_alerts: []}
      - eval_time: 61m
        alertname: CisternOrphans
        exp_alerts:
          - exp_labels: {severity: warning, problem: NoRecord}
            exp_annotations:
              summary: There are orphans of the kind NoRecord; run `cistern orphans`.
              runbook_url: docs/runbooks.md#orphans-or-damage

  - interval: 1m
    input_series:
      - {series: 'cistern_damaged{node="n1", pod="a"}', values: 1x10}
      - {series: 'cistern_damaged{node="n2", pod="a"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: CisternDamage, exp_alerts: []}
      - eval_time: 6m
        alertname: CisternDamage
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: Something that Cistern has stored is damaged on n1; run `cistern pools`.
              runbook_url: docs/runbooks.md#orphans-or-damage

  - interval: 1m
    input_series:
      - {series: 'cistern_rpc_duration_seconds_count{node="n1", method="NodeStageVolume", code="Internal"}', values: 0+1x30}
      - {series: 'cistern_rpc_duration_seconds_count{node="n1", method="NodeStageVolume", code="Ok"}', values: 0+1x30}
      - {series: 'cistern_rpc_duration_seconds_count{node="n1", method="CreateVolume", code="ResourceExhausted"}', values: 0+9x30}
      - {series: 'cistern_rpc_duration_seconds_count{node="n1", method="DeleteVolume", code="Unavailable"}', values: 0+1x30}
      - {series: 'cistern_rpc_duration_seconds_count{node="n1", method="DeleteVolume", code="Ok"}', values: 0+9x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: CisternCallsFailing, exp_alerts: []}
      - eval_time: 20m
        alertname: CisternCallsFailing
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, method: NodeStageVolume}
            exp_annotations:
              summary: Calls of NodeStageVolume are failing on n1.
              runbook_url: docs/runbooks.md#failing-calls

  - interval: 1m
    input_series:
      - {series: 'cistern_backup_age_seconds{namespace="team", name="old", pod="a"}', values: 172800x20}
      - {series: 'cistern_backup_age_seconds{namespace="team", name="old", pod="b"}', values: 172800x20}
      - {series: 'cistern_backup_age_seconds{namespace="team", name="daily", pod="a"}', values: 87000x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: CisternBackupOld, exp_alerts: []}
      - eval_time: 11m
        alertname: CisternBackupOld
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, name: old}
            exp_annotations:
              summary: Claim team/old has had no good backup for 2d 0h 0m 0s.
              runbook_url: docs/runbooks.md#an-old-backup

  - interval: 1m
    input_series:
      - {series: 'cistern_legs_wanted{namespace="team", name="whole", pod="a"}', values: 2x20}
      - {series: 'cistern_legs_in_service{namespace="team", name="whole", pod="a"}', values: 2x20}
      - {series: 'cistern_legs_wanted{namespace="team", name="down", pod="a"}', values: 2x20}
      - {series: 'cistern_legs_in_service{namespace="team", name="down", pod="a"}', values: 1x9 0x10}
    alert_rule_test:
      - {eval_time: 14m, alertname: CisternReplicasDegraded, exp_alerts: []}
      - eval_time: 16m
        alertname: CisternReplicasDegraded
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, name: down}
            exp_annotations:
              summary: Claim team/down has fewer legs in service than it should.
              runbook_url: docs/runbooks.md#too-few-legs
      - {eval_time: 11m, alertname: CisternReplicasUnavailable, exp_alerts: []}
      - eval_time: 13m
        alertname: CisternReplicasUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, name: down}
            exp_annotations:
              summary: Claim team/down has no leg in service, and its pods wait.
              runbook_url: docs/runbooks.md#too-few-legs

  - interval: 1m
    input_series:
      - {series: 'cistern_mirror_lag_seconds{namespace="team", name="late", pod="a"}', values: 7200x20}
      - {series: 'cistern_mirror_lag_seconds{namespace="team", name="late", pod="b"}', values: 7200x20}
      - {series: 'cistern_mirror_lag_seconds{namespace="team", name="fresh", pod="a"}', values: 3000x20}
      - {series: 'cistern_sync_lag_seconds{namespace="team", name="late", pod="a"}', values: 3000x20}
      - {series: 'cistern_sync_lag_seconds{namespace="team", name="fresh", pod="a"}', values: 300x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: CisternMirrorBehind, exp_alerts: []}
      - eval_time: 11m
        alertname: CisternMirrorBehind
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, name: late}
            exp_annotations:
              summary: Mirror team/late is 2h 0m 0s behind.
              runbook_url: docs/runbooks.md#a-mirror-or-a-sync-that-is-behind
      - {eval_time: 9m, alertname: CisternSyncBehind, exp_alerts: []}
      - eval_time: 11m
        alertname: CisternSyncBehind
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, name: late}
            exp_annotations:
              summary: Shared volume team/late is 50m 0s behind its source.
              runbook_url: docs/runbooks.md#a-mirror-or-a-sync-that-is-behind

  - interval: 1m
    input_series:
      - {series: 'up{job="cistern-node-metrics", node="n1"}', values: 1x40}
      - {series: 'up{job="cistern-node-metrics", node="n2"}', values: 0x40}
      - {series: 'up{job="cistern-controller-metrics", node="n1"}', values: 1x20 0x20}
      - {series: 'up{job="cistern-controller-metrics", node="n3"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 9m, alertname: CisternAgentDown, exp_alerts: []}
      - eval_time: 11m
        alertname: CisternAgentDown
        exp_alerts:
          - exp_labels: {severity: critical, node: n2}
            exp_annotations:
              summary: The agent on n2 does not answer.
              runbook_url: docs/runbooks.md#a-dead-node
      - {eval_time: 20m, alertname: CisternControllerDown, exp_alerts: []}
      - {eval_time: 30m, alertname: CisternControllerDown, exp_alerts: []}
      - eval_time: 32m
        alertname: CisternControllerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No controller answers, so the alerts on pools, orphans and lag are blind.
              runbook_url: docs/runbooks.md#failing-calls
