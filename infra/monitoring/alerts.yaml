# Prometheus alert rules. Each runbook_url is a path in Tenon's repository: put the address of your copy before it.
groups:
  - name: tenon
    rules:
      # The last sample is looked for over a day, because a tick that cannot run pushes nothing.
      - alert: TenonNoSuccessfulPass
        expr: time() - max by (cluster) (max_over_time(tenon_last_pass_timestamp_seconds[1d])) > 300
        labels:
          severity: critical
        annotations:
          summary: No pass has been reported for 5 minutes, so pods may be getting no nodes.
          runbook_url: docs/metrics.md#tenonnosuccessfulpass

      - alert: TenonMetricsAbsent
        expr: absent_over_time(tenon_last_pass_timestamp_seconds[15m])
        labels:
          severity: warning
        annotations:
          summary: No cluster has sent Tenon's metrics for 15 minutes.
          runbook_url: docs/metrics.md#tenonmetricsabsent

      - alert: TenonPodsPending
        expr: max by (cluster) (tenon_oldest_pending_seconds) > 600
        labels:
          severity: warning
        annotations:
          summary: A pod has been waiting for a node for more than 10 minutes.
          runbook_url: docs/metrics.md#tenonpodspending

      - alert: TenonLaunchesFailing
        expr: sum by (cluster, nodepool) (increase(tenon_launch_failures_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Launches of NodePool {{ $labels.nodepool }} have kept failing for 15 minutes.
          runbook_url: docs/metrics.md#tenonlaunchesfailing

      - alert: TenonPoolFailing
        expr: max by (cluster, nodepool) (tenon_nodepool_failing) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: NodePool {{ $labels.nodepool }} is backing off from launches, or its rollout has stopped.
          runbook_url: docs/metrics.md#tenonpoolfailing

      - alert: TenonPoolNearLimit
        expr: |
          max by (cluster, nodepool, resource_type) (karpenter_nodepools_usage)
            / (max by (cluster, nodepool, resource_type) (karpenter_nodepools_limit) > 0) > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: NodePool {{ $labels.nodepool }} has used more than 90% of its limit on {{ $labels.resource_type }}.
          runbook_url: docs/metrics.md#tenonpoolnearlimit

      - alert: TenonDrainStuck
        expr: max by (cluster, nodepool) (tenon_longest_drain_seconds) > 3600
        labels:
          severity: warning
        annotations:
          summary: A node of NodePool {{ $labels.nodepool }} has been ending for more than an hour.
          runbook_url: docs/metrics.md#tenondrainstuck

      - alert: TenonOnlyObserving
        expr: max by (cluster) (tenon_observing) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Tenon only observes, so it launches and removes nothing.
          runbook_url: docs/metrics.md#tenononlyobserving

      - alert: TenonPaused
        expr: max by (cluster) (tenon_paused{activity="launches"}) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Launches have been paused for an hour.
          runbook_url: docs/metrics.md#tenonpaused

      - alert: TenonServicesStacked
        expr: sum by (cluster) (tenon_stacked_services) > 0
        for: 2h
        labels:
          severity: info
        annotations:
          summary: For two hours, some service has had too many of its replicas on one node or in one zone.
          runbook_url: docs/metrics.md#tenonservicesstacked
