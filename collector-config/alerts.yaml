# Alerts for pooltrace's metrics. docs/runbook.md says what to do about each.
# One group, because its rules run in order: thresholds, then counts, then alerts.
# Windows are three minutes or more, so that they work with one export a minute.
groups:
  - name: pooltrace
    rules:
      # Thresholds. Change them here.
      - {record: "pooltrace:threshold:timeouts_in_5m", expr: "5"}
      - {record: "pooltrace:threshold:waiters_per_worker", expr: "1"}
      - {record: "pooltrace:threshold:wait_share", expr: "0.25"}
      # Below this many waiters on average, a high share is a share of next to nothing.
      - {record: "pooltrace:threshold:wait_share_min_waiters", expr: "0.1"}
      - {record: "pooltrace:threshold:connect_failures_in_5m", expr: "5"}
      - {record: "pooltrace:threshold:connects_per_slot_in_5m", expr: "5"}
      - {record: "pooltrace:threshold:leaks_in_5m", expr: "1"}
      - {record: "pooltrace:threshold:transaction_age_seconds", expr: "300"}
      - {record: "pooltrace:threshold:queued_tasks", expr: "1"}
      - {record: "pooltrace:threshold:event_loop_lag_seconds", expr: "0.25"}
      - {record: "pooltrace:threshold:blocked_sessions", expr: "1"}
      - {record: "pooltrace:threshold:sessions_share_of_limit", expr: "0.9"}
      - {record: "pooltrace:threshold:pool_max_share_of_limit", expr: "1"}
      - {record: "pooltrace:threshold:dropped_in_5m", expr: "1"}

      # What each worker counted in the last five minutes. increase() loses a worker's first export, which is
      # all or most of a short life. So each is the last value less the one before the window, and a series that
      # was not seen in the hour before counts in full. increase() is left with counters that started again.
      - record: pooltrace:timeouts:increase5m
        expr: |
          (
            last_over_time(db_client_connection_timeouts_total[5m])
              - last_over_time(db_client_connection_timeouts_total[1h] offset 5m) >= 0
            or last_over_time(db_client_connection_timeouts_total[5m])
          )
          unless resets(db_client_connection_timeouts_total[5m]) > 0
          or increase(db_client_connection_timeouts_total[5m])
      - record: pooltrace:connects:increase5m
        expr: |
          (
            last_over_time(pooltrace_connects_total[5m])
              - last_over_time(pooltrace_connects_total[1h] offset 5m) >= 0
            or last_over_time(pooltrace_connects_total[5m])
          )
          unless resets(pooltrace_connects_total[5m]) > 0
          or increase(pooltrace_connects_total[5m])
      - record: pooltrace:leaks:increase5m
        expr: |
          (
            last_over_time(pooltrace_leaks_total[5m])
              - last_over_time(pooltrace_leaks_total[1h] offset 5m) >= 0
            or last_over_time(pooltrace_leaks_total[5m])
          )
          unless resets(pooltrace_leaks_total[5m]) > 0
          or increase(pooltrace_leaks_total[5m])
      - record: pooltrace:agent_dropped:increase5m
        expr: |
          (
            last_over_time(pooltrace_agent_dropped_total[5m])
              - last_over_time(pooltrace_agent_dropped_total[1h] offset 5m) >= 0
            or last_over_time(pooltrace_agent_dropped_total[5m])
          )
          unless resets(pooltrace_agent_dropped_total[5m]) > 0
          or increase(pooltrace_agent_dropped_total[5m])
      - record: pooltrace:time_seconds:increase5m
        expr: |
          (
            last_over_time(pooltrace_time_seconds_total[5m])
              - last_over_time(pooltrace_time_seconds_total[1h] offset 5m) >= 0
            or last_over_time(pooltrace_time_seconds_total[5m])
          )
          unless resets(pooltrace_time_seconds_total[5m]) > 0
          or increase(pooltrace_time_seconds_total[5m])

      # Seconds waited per second is the average length of a worker's queue, with no spike lost between exports.
      # A new worker's seconds are spread over its life, taken to be a minute at least. Unless its first export
      # is a baseline, that stands for a minute too.
      - record: pooltrace:waiters:avg3m
        expr: |
          max_over_time(pooltrace_time_seconds_total{pooltrace_activity="pool_wait"}[3m:5s])
          / clamp_min(
            max_over_time(timestamp(pooltrace_time_seconds_total{pooltrace_activity="pool_wait"})[3m:5s])
            - min_over_time(timestamp(pooltrace_time_seconds_total{pooltrace_activity="pool_wait"})[3m:5s])
            + 60 * (min_over_time(pooltrace_time_seconds_total{pooltrace_activity="pool_wait"}[3m:5s]) > bool 1),
            60
          )
          unless last_over_time(pooltrace_time_seconds_total{pooltrace_activity="pool_wait"}[1h] offset 3m)
          or rate(pooltrace_time_seconds_total{pooltrace_activity="pool_wait"}[3m])

      # Every host's probe reports the same server, so servers are aggregated with max, never sum.
      - record: pooltrace:server_usable_connections:max
        expr: |
          max by (server_address, server_port) (
            pooltrace_server_max_connections - pooltrace_server_reserved_connections
          )

      - alert: PooltraceAcquireTimeouts
        expr: |
          sum by (job, db_client_connection_pool_name) (pooltrace:timeouts:increase5m)
          >= scalar(pooltrace:threshold:timeouts_in_5m)
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.job }}: {{ printf "%.0f" $value }} requests gave up waiting for pool
            {{ $labels.db_client_connection_pool_name }} in 5 minutes
          runbook_url: docs/runbook.md#pooltraceacquiretimeouts

      - alert: PooltraceSustainedWaiters
        expr: |
          max by (job, db_client_connection_pool_name) (pooltrace:waiters:avg3m)
          >= scalar(pooltrace:threshold:waiters_per_worker)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }}: on the worst worker, {{ printf "%.1f" $value }} callers on average are waiting for pool
            {{ $labels.db_client_connection_pool_name }}
          runbook_url: docs/runbook.md#pooltracesustainedwaiters

      - alert: PooltraceHighWaitShare
        expr: |
          (
            sum by (job, db_client_connection_pool_name) (
              pooltrace:time_seconds:increase5m{pooltrace_activity="pool_wait"} / 300
            )
            >= scalar(pooltrace:threshold:wait_share_min_waiters)
          )
          / sum by (job, db_client_connection_pool_name) (pooltrace:time_seconds:increase5m / 300)
          >= scalar(pooltrace:threshold:wait_share)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }}: callers of pool {{ $labels.db_client_connection_pool_name }} spend
            {{ $value | humanizePercentage }} of their time waiting for a connection
          runbook_url: docs/runbook.md#pooltracehighwaitshare

      - alert: PooltraceConnectFailures
        expr: |
          sum by (job, db_client_connection_pool_name) (pooltrace:connects:increase5m{pooltrace_outcome="failed"})
          >= scalar(pooltrace:threshold:connect_failures_in_5m)
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.job }}: {{ printf "%.0f" $value }} connects failed for
            {{ $labels.db_client_connection_pool_name }} in 5 minutes
          runbook_url: docs/runbook.md#pooltraceconnectfailures

      # Per slot and per worker, so that neither a big pool's first fill nor a deploy is a storm.
      - alert: PooltraceReconnectStorm
        expr: |
          max by (job, db_client_connection_pool_name) (
            sum by (job, instance, db_client_connection_pool_name) (pooltrace:connects:increase5m)
            / max by (job, instance, db_client_connection_pool_name) (max_over_time(db_client_connection_max[5m]) > 0)
          )
          >= scalar(pooltrace:threshold:connects_per_slot_in_5m)
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }}: pool {{ $labels.db_client_connection_pool_name }} made {{ printf "%.0f" $value }}
            connect attempts per slot in 5 minutes
          runbook_url: docs/runbook.md#pooltracereconnectstorm

      # A leak is counted once; the gauge keeps the alert firing for as long as the connection stays out.
      - alert: PooltraceConnectionLeak
        expr: |
          sum by (job, db_client_connection_pool_name) (pooltrace:leaks:increase5m)
            >= scalar(pooltrace:threshold:leaks_in_5m)
          or
          sum by (job, db_client_connection_pool_name) (pooltrace_leases_overdue)
            >= scalar(pooltrace:threshold:leaks_in_5m)
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }}: pool {{ $labels.db_client_connection_pool_name }} has overdue or lost connections
            ({{ printf "%.0f" $value }})
          runbook_url: docs/runbook.md#pooltraceconnectionleak

      - alert: PooltraceOldTransaction
        expr: |
          max by (job, db_client_connection_pool_name) (pooltrace_transaction_oldest_age_seconds)
          >= scalar(pooltrace:threshold:transaction_age_seconds)
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }}: a transaction on {{ $labels.db_client_connection_pool_name }} has been open for
            {{ $value | humanizeDuration }}
          runbook_url: docs/runbook.md#pooltraceoldtransaction

      # min_over_time, because in a large fleet some worker or other always has a passing queue.
      - alert: PooltraceExecutorQueue
        expr: |
          max by (job, pooltrace_executor) (min_over_time(pooltrace_executor_pending[3m]))
          >= scalar(pooltrace:threshold:queued_tasks)
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }}: at least {{ printf "%.0f" $value }} tasks stay queued for a thread
            ({{ $labels.pooltrace_executor }})
          runbook_url: docs/runbook.md#pooltraceexecutorqueue

      - alert: PooltraceEventLoopLag
        expr: |
          max by (job) (min_over_time(pooltrace_event_loop_lag_seconds[3m]))
          >= scalar(pooltrace:threshold:event_loop_lag_seconds)
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }}: an event loop keeps running {{ $value | humanizeDuration }} late"
          runbook_url: docs/runbook.md#pooltraceeventlooplag

      - alert: PooltraceServerSessionsNearLimit
        expr: |
          max by (server_address, server_port) (
            sum without (pooltrace_state, pooltrace_wait) (pooltrace_server_sessions)
          )
          / pooltrace:server_usable_connections:max
          >= scalar(pooltrace:threshold:sessions_share_of_limit)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.server_address }}:{{ $labels.server_port }} is using {{ $value | humanizePercentage }}
            of its connection limit
          runbook_url: docs/runbook.md#pooltraceserversessionsnearlimit

      - alert: PooltraceServerSessionsBlocked
        expr: |
          max by (server_address, server_port) (pooltrace_server_blocked_sessions)
          >= scalar(pooltrace:threshold:blocked_sessions)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.server_address }}:{{ $labels.server_port }} has {{ printf "%.0f" $value }} sessions
            waiting for locks
          runbook_url: docs/runbook.md#pooltraceserversessionsblocked

      # The inner max counts a pool once, even while Prometheus holds two series for it.
      - alert: PooltracePoolsExceedServerLimit
        expr: |
          sum by (server_address, server_port) (
            max by (job, instance, db_client_connection_pool_name, server_address, server_port) (
              db_client_connection_max
            )
          )
          / pooltrace:server_usable_connections:max
          > scalar(pooltrace:threshold:pool_max_share_of_limit)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Full pools would need {{ $value | humanizePercentage }} of the connections that
            {{ $labels.server_address }}:{{ $labels.server_port }} allows
          runbook_url: docs/runbook.md#pooltracepoolsexceedserverlimit

      - alert: PooltraceAgentDroppingData
        expr: |
          sum by (job, pooltrace_signal) (pooltrace:agent_dropped:increase5m)
          >= scalar(pooltrace:threshold:dropped_in_5m)
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }}: the agent dropped {{ $labels.pooltrace_signal }}
            ({{ printf "%.0f" $value }} in 5 minutes)
          runbook_url: docs/runbook.md#pooltraceagentdroppingdata
