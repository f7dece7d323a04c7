groups:
  - name: larch
    rules:
      - alert: LarchHasNoLeader
        expr: absent(larch_leader == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of Larch holds the Lease, so no pod is being scheduled.
          description: See whether the replicas run and can reach the API server.
      - alert: LarchReplicaNotReady
        expr: larch_ready == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A replica of Larch is not ready.
          description: "{{ $labels.instance }} has not filled its caches or is not serving the webhook. Its log says which."
      - alert: LarchPaused
        expr: max(larch_paused) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Larch is paused, so nothing is bound or evicted.
          description: Set paused to false in the ConfigMap larch.
      - alert: LarchBindsFailing
        expr: >-
          sum(rate(larch_bind_failures_total[5m]))
          / (sum(rate(larch_bind_failures_total[5m])) + sum(rate(larch_binds_total[5m]))) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: More than a tenth of Larch's binds fail.
          description: The pods have the reason SchedulerError, and larch why gives the API server's answer.
      - alert: LarchBindsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(larch_bind_duration_seconds_bucket[5m]))) > 5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Binds take more than 5 s.
          description: The API server is slow, or is throttling Larch.
      - alert: LarchPodsWithoutQueue
        expr: sum(larch_waiting_pods{reason="NoQueue"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Pods wait because no placement rule gives them a queue.
          description: larch why shows what each rule made of such a pod.
      - alert: LarchQueueBelowGuarantee
        expr: >-
          max by (queue, resource) (larch_queue_allocated + larch_queue_pending <= larch_queue_guaranteed
          and larch_queue_pending > 0)
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Pods wait although they fit their queue's guarantee.
          description: "Queue {{ $labels.queue }} waits for {{ $labels.resource }}. larch why says what is in the way."
      - alert: LarchCannotEndPods
        expr: sum(rate(larch_runtime_max_failures_total[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pods run past their queue's runtime.max.
          description: The API server refuses to lower their activeDeadlineSeconds. Each has a FailedToEnd event with the cause.
      - alert: LarchBudgetNearlySpent
        expr: max by (queue, resource) (larch_queue_budget_spent_hours / (larch_queue_budget_hours > 0)) >= 0.8 < 1
        labels:
          severity: info
        annotations:
          summary: A queue has spent 80% of its budget.
          description: "Queue {{ $labels.queue }} is running out of {{ $labels.resource }} hours. larch tree says when the period ends."
      - alert: LarchBudgetSpent
        expr: max by (queue, resource) (larch_queue_budget_spent_hours / (larch_queue_budget_hours > 0)) >= 1
        labels:
          severity: warning
        annotations:
          summary: A queue has spent its budget, so its new pods wait or run last.
          description: "Queue {{ $labels.queue }} has no {{ $labels.resource }} hours left. larch tree says when the period ends."
      - alert: LarchUsageNotRecorded
        expr: >-
          increase(larch_usage_save_failures_total[10m]) > 10
          or increase(larch_history_rows_dropped_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Larch cannot save the usage, or is dropping rows of the job history.
          description: "The log of {{ $labels.instance }} says why."
