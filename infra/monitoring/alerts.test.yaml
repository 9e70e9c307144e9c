# For `promtool test rules`. Each alert is quiet just before its time, and fires after it.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one of two clusters falls silent
    interval: 1m
    input_series:
      - {series: 'tenon_last_pass_timestamp_seconds{cluster="a"}', values: 0+60x10}
      - {series: 'tenon_last_pass_timestamp_seconds{cluster="b"}', values: 0+60x60}
    alert_rule_test:
      - {alertname: TenonNoSuccessfulPass, eval_time: 15m}
      - alertname: TenonNoSuccessfulPass
        eval_time: 60m
        exp_alerts:
          - exp_labels: {cluster: a, severity: critical}
            exp_annotations:
              summary: No pass has been reported for 5 minutes, so pods may be getting no nodes.
              runbook_url: docs/metrics.md#tenonnosuccessfulpass

  - name: every cluster falls silent
    interval: 1m
    input_series:
      - {series: 'tenon_last_pass_timestamp_seconds{cluster="a"}', values: 0+60x10}
    alert_rule_test:
      - {alertname: TenonMetricsAbsent, eval_time: 24m}
      - alertname: TenonMetricsAbsent
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No cluster has sent Tenon's metrics for 15 minutes.
              runbook_url: docs/metrics.md#tenonmetricsabsent

  - name: a pod waits
    interval: 1m
    input_series:
      - {series: 'tenon_oldest_pending_seconds{cluster="a"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: TenonPodsPending, eval_time: 10m}
      - alertname: TenonPodsPending
        eval_time: 11m
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: A pod has been waiting for a node for more than 10 minutes.
              runbook_url: docs/metrics.md#tenonpodspending

  - name: one pool keeps failing and another fails once
    interval: 1m
    input_series:
      - {series: 'tenon_launch_failures_total{cluster="a", nodepool="web", reason="refused"}', values: 0+1x30}
      - {series: 'tenon_launch_failures_total{cluster="a", nodepool="batch", reason="refused"}', values: 0 0 0 9+0x30}
    alert_rule_test:
      - {alertname: TenonLaunchesFailing, eval_time: 15m}
      - alertname: TenonLaunchesFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {cluster: a, nodepool: web, severity: warning}
            exp_annotations:
              summary: Launches of NodePool web have kept failing for 15 minutes.
              runbook_url: docs/metrics.md#tenonlaunchesfailing

  - name: a pool backs off
    interval: 1m
    input_series:
      - {series: 'tenon_nodepool_failing{cluster="a", nodepool="web"}', values: 1+0x20}
      - {series: 'tenon_nodepool_failing{cluster="a", nodepool="batch"}', values: 0+0x20}
    alert_rule_test:
      - {alertname: TenonPoolFailing, eval_time: 9m}
      - alertname: TenonPoolFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {cluster: a, nodepool: web, severity: warning}
            exp_annotations:
              summary: NodePool web is backing off from launches, or its rollout has stopped.
              runbook_url: docs/metrics.md#tenonpoolfailing

  - name: one pool fills up and another is closed by a limit of zero
    interval: 1m
    input_series:
      - {series: 'karpenter_nodepools_usage{cluster="a", nodepool="web", resource_type="cpu"}', values: 90+0x9 92+0x30}
      - {series: 'karpenter_nodepools_limit{cluster="a", nodepool="web", resource_type="cpu"}', values: 100+0x40}
      - {series: 'karpenter_nodepools_usage{cluster="a", nodepool="closed", resource_type="cpu"}', values: 8+0x40}
      - {series: 'karpenter_nodepools_limit{cluster="a", nodepool="closed", resource_type="cpu"}', values: 0+0x40}
    alert_rule_test:
      - {alertname: TenonPoolNearLimit, eval_time: 24m}
      - alertname: TenonPoolNearLimit
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: a, nodepool: web, resource_type: cpu, severity: warning}
            exp_annotations:
              summary: NodePool web has used more than 90% of its limit on cpu.
              runbook_url: docs/metrics.md#tenonpoolnearlimit

  - name: a drain goes on
    interval: 1m
    input_series:
      - {series: 'tenon_longest_drain_seconds{cluster="a", nodepool="web"}', values: 0+60x70}
    alert_rule_test:
      - {alertname: TenonDrainStuck, eval_time: 60m}
      - alertname: TenonDrainStuck
        eval_time: 61m
        exp_alerts:
          - exp_labels: {cluster: a, nodepool: web, severity: warning}
            exp_annotations:
              summary: A node of NodePool web has been ending for more than an hour.
              runbook_url: docs/metrics.md#tenondrainstuck

  - name: Karpenter keeps running
    interval: 1m
    input_series:
      - {series: 'tenon_observing{cluster="a"}', values: 1+0x10}
    alert_rule_test:
      - {alertname: TenonOnlyObserving, eval_time: 4m}
      - alertname: TenonOnlyObserving
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: Tenon only observes, so it launches and removes nothing.
              runbook_url: docs/metrics.md#tenononlyobserving

  - name: one cluster is paused and another only keeps its nodes
    interval: 1m
    input_series:
      - {series: 'tenon_paused{cluster="a", activity="launches"}', values: 1+0x70}
      - {series: 'tenon_paused{cluster="b", activity="disruption"}', values: 1+0x70}
    alert_rule_test:
      - {alertname: TenonPaused, eval_time: 59m}
      - alertname: TenonPaused
        eval_time: 60m
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: Launches have been paused for an hour.
              runbook_url: docs/metrics.md#tenonpaused

  - name: a service stays in one zone
    interval: 1m
    input_series:
      - {series: 'tenon_stacked_services{cluster="a", domain="zone"}', values: 1+0x130}
    alert_rule_test:
      - {alertname: TenonServicesStacked, eval_time: 119m}
      - alertname: TenonServicesStacked
        eval_time: 120m
        exp_alerts:
          - exp_labels: {cluster: a, severity: info}
            exp_annotations:
              summary: For two hours, some service has had too many of its replicas on one node or in one zone.
              runbook_url: docs/metrics.md#tenonservicesstacked
