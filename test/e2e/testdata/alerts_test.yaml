rule_files:
  - ../../../charts/muster/files/alerts.yaml
tests:
  - name: a change of leader is quiet, and a lasting lack of one is not
    interval: 1m
    input_series:
      - {series: 'muster_leader{job="m", instance="a"}', values: 1x9 0x30}
      - {series: 'muster_leader{job="m", instance="b"}', values: 0x11 1x9 0x18}
    alert_rule_test:
      - {eval_time: 11m, alertname: MusterNoLeader}
      - {eval_time: 20m, alertname: MusterNoLeader}
      - {eval_time: 20m, alertname: MusterSeveralLeaders}
      - eval_time: 30m
        alertname: MusterNoLeader
        exp_alerts:
          - exp_labels: {job: m, severity: critical}
            exp_annotations: &no-leader
              summary: No replica of Muster leads, so no pod that names it is scheduled.
              description: Run `muster doctor`, and read the scheduler's log.

  - name: no replica answers at all
    interval: 1m
    input_series:
      - {series: 'muster_leader{job="m", instance="a"}', values: 1 1 stale}
    alert_rule_test:
      - eval_time: 10m
        alertname: MusterNoLeader
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: *no-leader}

  - name: two leaders
    interval: 1m
    input_series:
      - {series: 'muster_leader{job="m", instance="a"}', values: 1x10}
      - {series: 'muster_leader{job="m", instance="b"}', values: 1x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: MusterSeveralLeaders
        exp_alerts:
          - exp_labels: {job: m, severity: critical}
            exp_annotations:
              summary: 2 replicas of Muster lead at once, and may give away the same room.
              description: Check that no replica runs with --leader-elect=false.

  - name: a broken queue file, mended later
    interval: 1m
    input_series:
      - {series: 'muster_queue_file_refused{job="m"}', values: 1x9 0x9}
      - {series: 'muster_blocked_applications{job="m", reason="NoQueueFile"}', values: 3x9 0x9}
      - {series: 'muster_blocked_applications{job="m", reason="NodesFull"}', values: 3x19}
    alert_rule_test:
      - eval_time: 6m
        alertname: MusterQueueFileRefused
        exp_alerts:
          - exp_labels: {job: m, severity: warning}
            exp_annotations:
              summary: The last edit of the queue file was refused, and is not in force.
              description: Run `muster validate` on the file, or open the console's queue file view.
      - eval_time: 6m
        alertname: MusterNoQueueFile
        exp_alerts:
          - exp_labels: {job: m, severity: critical}
            exp_annotations:
              summary: The queue file is broken and no good one was ever saved, so nothing new is admitted.
              description: Run `muster validate` on the file, and mend it.
      - {eval_time: 18m, alertname: MusterQueueFileRefused}
      - {eval_time: 18m, alertname: MusterNoQueueFile}

  - name: only a queue that is owed its room is reported
    interval: 1m
    input_series:
      - {series: 'muster_queue_info{job="m", queue="root.owed", leaf="true", state="Active"}', values: 1x20}
      - {series: 'muster_queue_resources{job="m", queue="root.owed", resource="cpu", state="guaranteed"}', values: 10x20}
      - {series: 'muster_queue_resources{job="m", queue="root.owed", resource="cpu", state="used"}', values: 4x20}
      - {series: 'muster_queue_resources{job="m", queue="root.owed", resource="cpu", state="waiting"}', values: 6x20}
      - {series: 'muster_queue_info{job="m", queue="root.greedy", leaf="true", state="Active"}', values: 1x20}
      - {series: 'muster_queue_resources{job="m", queue="root.greedy", resource="cpu", state="guaranteed"}', values: 10x20}
      - {series: 'muster_queue_resources{job="m", queue="root.greedy", resource="cpu", state="waiting"}', values: 6x20}
      - {series: 'muster_queue_resources{job="m", queue="root.greedy", resource="memory", state="guaranteed"}', values: 10x20}
      - {series: 'muster_queue_resources{job="m", queue="root.greedy", resource="memory", state="waiting"}', values: 11x20}
      - {series: 'muster_queue_info{job="m", queue="root.paused", leaf="true", state="Paused"}', values: 1x20}
      - {series: 'muster_queue_resources{job="m", queue="root.paused", resource="cpu", state="guaranteed"}', values: 10x20}
      - {series: 'muster_queue_resources{job="m", queue="root.paused", resource="cpu", state="waiting"}', values: 6x20}
      - {series: 'muster_queue_info{job="m", queue="root.unpromised", leaf="true", state="Active"}', values: 1x20}
      - {series: 'muster_queue_resources{job="m", queue="root.unpromised", resource="cpu", state="waiting"}', values: 6x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: MusterGuaranteeNotMet
        exp_alerts:
          - exp_labels: {job: m, queue: root.owed, severity: warning}
            exp_annotations:
              summary: Queue root.owed has work waiting although all of it fits within its guarantee.
              description: Run `muster apps -A --queue root.owed --state waiting`, then `muster explain`.

  - name: a long wait is reported for its leaf alone
    interval: 1m
    input_series:
      - {series: 'muster_queue_info{job="m", queue="root", leaf="false", state="Active"}', values: 1x30}
      - {series: 'muster_queue_info{job="m", queue="root.a", leaf="true", state="Active"}', values: 1x30}
      - {series: 'muster_queue_longest_wait_seconds{job="m", queue="root"}', values: 13800+60x30}
      - {series: 'muster_queue_longest_wait_seconds{job="m", queue="root.a"}', values: 13800+60x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: MusterLongWait}
      - eval_time: 20m
        alertname: MusterLongWait
        exp_alerts:
          - exp_labels: {job: m, queue: root.a, severity: warning}
            exp_annotations:
              summary: An application has waited in queue root.a for more than four hours.
              description: Run `muster apps -A --queue root.a --state waiting`, then `muster explain`.

  - name: misses count by their share, and drift by its persistence
    interval: 1m
    input_series:
      - {series: 'muster_forecast_misses_total{job="m"}', values: 0+1x90}
      - {series: 'muster_admission_wait_seconds_count{job="m"}', values: 0+2x90}
      - {series: 'muster_forecast_misses_total{job="busy"}', values: 0+1x90}
      - {series: 'muster_admission_wait_seconds_count{job="busy"}', values: 0+100x90}
      - {series: 'muster_drift_repairs_total{job="m"}', values: 0+1x90}
      - {series: 'muster_drift_repairs_total{job="busy"}', values: 0x5 1x84}
    alert_rule_test:
      - eval_time: 80m
        alertname: MusterForecastsMiss
        exp_alerts:
          - exp_labels: {job: m, severity: info}
            exp_annotations:
              summary: More than a quarter of applications have executors that differ from their forecast.
              description: A webhook may be changing executors. Compare one with what `muster forecast` says of its driver.
      - eval_time: 80m
        alertname: MusterStateDrifts
        exp_alerts:
          - exp_labels: {job: m, severity: warning}
            exp_annotations:
              summary: Muster's self-check keeps finding and repairing differences between its accounts and the cluster.
              description: This is a fault in Muster. Keep the leader's log for a bug report.
