# For Compose and the chart alike. The chart narrows each job="worldserve" to its own release.
groups:
  - name: worldserve
    rules:
      # How full a replica is: of its real-time capacity or of its slots, whichever is nearer.
      # Those in its line count, so it can pass 1. Parked and paused worlds give way, and do not.
      - record: worldserve:occupancy
        expr: |
          max without (state) (
            (
              worldserve_sessions{job="worldserve", state="realtime"}
                + ignoring (state) group_left () worldserve_line_length{job="worldserve"}
              or worldserve_sessions{job="worldserve", state="realtime"}
            ) / ignoring (state) group_left () worldserve_realtime_capacity{job="worldserve"}
            or
            sum without (state) (worldserve_sessions{job="worldserve", state!~"parked|paused"})
              / worldserve_slots{job="worldserve"}
          )

      - alert: WorldserveNoReplica
        # A replica has slots once it has warmed up.
        expr: absent(worldserve_slots{job="worldserve"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica is serving.

      - alert: WorldserveReplicaDown
        expr: up{job="worldserve"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses the scraper's token."

      - alert: WorldserveReplicaRestarting
        expr: changes(process_start_time_seconds{job="worldserve"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Its log gives the cause."

      - alert: WorldserveFramesLate
        expr: |
          (
            rate(worldserve_late_frames_total{job="worldserve"}[5m])
            + rate(worldserve_skipped_ticks_total{job="worldserve"}[5m])
          ) / (
            rate(worldserve_frames_total{job="worldserve", mode="realtime"}[5m])
            + ignoring (mode) rate(worldserve_skipped_ticks_total{job="worldserve"}[5m])
          ) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} misses {{ $value | humanizePercentage }} of its ticks."

      - alert: WorldserveNearlyFull
        expr: avg by (namespace, job) (worldserve:occupancy{job="worldserve"}) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replicas are {{ $value | humanizePercentage }} full. Add one.

      - alert: WorldserveLongWaits
        expr: worldserve_line_longest_wait_seconds{job="worldserve"} > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Visitors wait over 2 minutes for a seat on {{ $labels.instance }}."

      - alert: WorldserveWorldsDiverging
        expr: increase(worldserve_endings_total{job="worldserve", reason="not_finite"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Worlds on {{ $labels.instance }} end with values that are not finite."
