groups:
  - name: muster
    rules:
      - alert: MusterNoLeader
        expr: max by (namespace, job) (muster_leader) == 0 or absent(muster_leader)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of Muster leads, so no pod that names it is scheduled.
          description: Run `muster doctor`, and read the scheduler's log.
      - alert: MusterSeveralLeaders
        expr: sum by (namespace, job) (muster_leader) > 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} replicas of Muster lead at once, and may give away the same room."
          description: Check that no replica runs with --leader-elect=false.
      - alert: MusterQueueFileRefused
        expr: max by (namespace, job) (muster_queue_file_refused) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The last edit of the queue file was refused, and is not in force.
          description: Run `muster validate` on the file, or open the console's queue file view.
      - alert: MusterNoQueueFile
        expr: max by (namespace, job) (muster_blocked_applications{reason="NoQueueFile"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The queue file is broken and no good one was ever saved, so nothing new is admitted.
          description: Run `muster validate` on the file, and mend it.
      # What is used, held and waiting all fits the guarantee, so the guarantee alone should have started it.
      - alert: MusterGuaranteeNotMet
        expr: |
          count by (namespace, job, queue) (
            max by (namespace, job, queue, resource) (muster_queue_resources{state="waiting"}) > 0
            and on (namespace, job, queue, resource) muster_queue_resources{state="guaranteed"}
          )
          and on (namespace, job, queue) muster_queue_info{leaf="true", state!="Paused"}
          unless on (namespace, job, queue) (
            sum by (namespace, job, queue, resource) (muster_queue_resources{state=~"used|held|waiting"})
            > max by (namespace, job, queue, resource) (muster_queue_resources{state="guaranteed"})
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Queue {{ $labels.queue }} has work waiting although all of it fits within its guarantee.
          description: Run `muster apps -A --queue {{ $labels.queue }} --state waiting`, then `muster explain`.
      - alert: MusterLongWait
        expr: |
          max by (namespace, job, queue) (muster_queue_longest_wait_seconds) > 4 * 3600
          and on (namespace, job, queue) muster_queue_info{leaf="true", state!="Paused"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An application has waited in queue {{ $labels.queue }} for more than four hours.
          description: Run `muster apps -A --queue {{ $labels.queue }} --state waiting`, then `muster explain`.
      - alert: MusterForecastsMiss
        expr: |
          sum by (namespace, job) (increase(muster_forecast_misses_total[1h])) > 10
          and sum by (namespace, job) (increase(muster_forecast_misses_total[1h]))
            > 0.25 * sum by (namespace, job) (increase(muster_admission_wait_seconds_count[1h]))
        for: 15m
        labels:
          severity: info
        annotations:
          summary: More than a quarter of applications have executors that differ from their forecast.
          description: A webhook may be changing executors. Compare one with what `muster forecast` says of its driver.
      - alert: MusterStateDrifts
        expr: sum by (namespace, job) (increase(muster_drift_repairs_total[30m])) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Muster's self-check keeps finding and repairing differences between its accounts and the cluster.
          description: This is a fault in Muster. Keep the leader's log for a bug report.
