# For `promtool test rules`.
rule_files: [../../deploy/helm/monitoring/rules.yaml]
tests:
  - name: occupancy is of the nearer limit, and parked worlds do not count
    interval: 1m
    input_series:
      - {series: 'worldserve_sessions{job="worldserve",instance="a",state="realtime"}', values: 10 10 38x20}
      - {series: 'worldserve_sessions{job="worldserve",instance="a",state="lockstep"}', values: 0 40 0x20}
      - {series: 'worldserve_sessions{job="worldserve",instance="a",state="parked"}', values: 50x22}
      - {series: 'worldserve_realtime_capacity{job="worldserve",instance="a"}', values: 40x22}
      - {series: 'worldserve_slots{job="worldserve",instance="a"}', values: 100x22}
    promql_expr_test:
      - expr: worldserve:occupancy
        eval_time: 0m
        exp_samples: [{labels: 'worldserve:occupancy{job="worldserve",instance="a"}', value: 0.25}]
      - expr: worldserve:occupancy
        eval_time: 1m
        exp_samples: [{labels: 'worldserve:occupancy{job="worldserve",instance="a"}', value: 0.5}]
    alert_rule_test:
      - {alertname: WorldserveNoReplica, eval_time: 20m}
      - {alertname: WorldserveNearlyFull, eval_time: 11m}
      - alertname: WorldserveNearlyFull
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, job: worldserve}
            exp_annotations: {summary: The replicas are 95% full. Add one.}

  - name: the line counts, paused worlds do not, and long waits are told of
    interval: 1m
    input_series:
      - {series: 'worldserve_sessions{job="worldserve",instance="a",state="realtime"}', values: 2 4x9}
      - {series: 'worldserve_sessions{job="worldserve",instance="a",state="paused"}', values: 6x10}
      - {series: 'worldserve_line_length{job="worldserve",instance="a"}', values: 0 6x9}
      - {series: 'worldserve_line_longest_wait_seconds{job="worldserve",instance="a"}', values: 0+60x10}
      - {series: 'worldserve_realtime_capacity{job="worldserve",instance="a"}', values: 4x10}
      - {series: 'worldserve_slots{job="worldserve",instance="a"}', values: 10x10}
    promql_expr_test:
      - expr: worldserve:occupancy
        eval_time: 0m
        exp_samples: [{labels: 'worldserve:occupancy{job="worldserve",instance="a"}', value: 0.5}]
      - expr: worldserve:occupancy
        eval_time: 1m
        exp_samples: [{labels: 'worldserve:occupancy{job="worldserve",instance="a"}', value: 2.5}]
    alert_rule_test:
      - {alertname: WorldserveLongWaits, eval_time: 7m}
      - alertname: WorldserveLongWaits
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, job: worldserve, instance: a}
            exp_annotations: {summary: Visitors wait over 2 minutes for a seat on a.}

  - name: a replica that answers but never warms up is not serving
    interval: 1m
    input_series:
      - {series: 'up{job="worldserve",instance="a"}', values: 1x10}
      - {series: 'up{job="worldserve",instance="b"}', values: 1 0 1 0x7}
      - {series: 'up{job="other",instance="c"}', values: 0x10}
    alert_rule_test:
      - {alertname: WorldserveNoReplica, eval_time: 4m}
      - alertname: WorldserveNoReplica
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: worldserve}
            exp_annotations: {summary: No replica is serving.}
      - {alertname: WorldserveReplicaDown, eval_time: 4m}
      - alertname: WorldserveReplicaDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: worldserve, instance: b}
            exp_annotations: {summary: "b does not answer, or refuses the scraper's token."}

  - name: one restart is an upgrade, and three are a fault
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="worldserve",instance="a"}', values: 1 1 2 2 2}
      - {series: 'process_start_time_seconds{job="worldserve",instance="b"}', values: 1 2 3 4 4}
    alert_rule_test:
      - alertname: WorldserveReplicaRestarting
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: worldserve, instance: b}
            exp_annotations: {summary: b keeps restarting. Its log gives the cause.}

  - name: late frames and skipped ticks add up, lockstep hides neither, and idling is no miss
    interval: 1m
    input_series:
      - {series: 'worldserve_frames_total{job="worldserve",instance="a",mode="realtime"}', values: 0+992x20}
      - {series: 'worldserve_frames_total{job="worldserve",instance="a",mode="lockstep"}', values: 0+9000x20}
      - {series: 'worldserve_late_frames_total{job="worldserve",instance="a"}', values: 0+7x20}
      - {series: 'worldserve_skipped_ticks_total{job="worldserve",instance="a"}', values: 0+8x20}
      - {series: 'worldserve_frames_total{job="worldserve",instance="b",mode="realtime"}', values: 0+1000x20}
      - {series: 'worldserve_late_frames_total{job="worldserve",instance="b"}', values: 0+9x20}
      - {series: 'worldserve_skipped_ticks_total{job="worldserve",instance="b"}', values: 0x20}
      - {series: 'worldserve_frames_total{job="worldserve",instance="c",mode="realtime"}', values: 0x20}
      - {series: 'worldserve_late_frames_total{job="worldserve",instance="c"}', values: 0x20}
      - {series: 'worldserve_skipped_ticks_total{job="worldserve",instance="c"}', values: 0x20}
    alert_rule_test:
      - {alertname: WorldserveFramesLate, eval_time: 9m}
      - alertname: WorldserveFramesLate
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: worldserve, instance: a}
            exp_annotations: {summary: a misses 1.5% of its ticks.}

  - name: one diverging world is told of, for a while
    interval: 1m
    input_series:
      - {series: 'worldserve_endings_total{job="worldserve",instance="a",reason="not_finite"}', values: 0 0 1x20}
      - {series: 'worldserve_endings_total{job="worldserve",instance="a",reason="closed"}', values: 0+5x22}
    alert_rule_test:
      - alertname: WorldserveWorldsDiverging
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: worldserve, instance: a, reason: not_finite}
            exp_annotations: {summary: Worlds on a end with values that are not finite.}
      - {alertname: WorldserveWorldsDiverging, eval_time: 20m}
