# Example alert rules for Prometheus. Adjust the thresholds to the delay that you can tolerate.
groups:
  - name: rainband
    rules:
      - alert: TopologyBehind
        expr: max by (topology) (rainband_lag_seconds) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topology }} has a lag of {{ $value | humanizeDuration }}"
          action: "topology status {{ $labels.topology }}"
      # Set the threshold well above `roll_age`.
      - alert: TopologyStale
        expr: max by (topology) (rainband_freshness_seconds) > 1200
        labels: { severity: critical }
        annotations:
          summary: "Readers of {{ $labels.topology }} cannot see records that are {{ $value | humanizeDuration }} old"
          action: "topology status {{ $labels.topology }}"
      # A lag is absent if its partition has no owner, or if Kafka does not answer.
      - alert: TopologyLagUnknown
        expr: >-
          max by (topology, topic) (rainband_topic_partitions)
          unless (count by (topology, topic) (rainband_lag_records) >= max by (topology, topic) (rainband_topic_partitions))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No worker of {{ $labels.topology }} reports the lag of some partitions of {{ $labels.topic }}"
          action: "topology status {{ $labels.topology }}"
      - alert: TopologyWaitingForServer
        expr: max by (topology, component) (rainband_waiting) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.topology }} is waiting for its server"
      - alert: TopologyPartitionStopped
        expr: max by (topology, topic, partition) (rainband_partition_stopped) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}:{{ $labels.partition }} is stopped and needs an operator"
          action: "topology status {{ $labels.topology }}"
      # Set `for` well above `roll_age`.
      - alert: TopologyNotCommitting
        expr: rainband_uncommitted_records > 0 and changes(rainband_committed_offset[10m]) == 0
        for: 20m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}:{{ $labels.partition }} has uncommitted records, and its committed offset is not advancing"
      - alert: TopologyDeadLetters
        expr: sum by (topology, component) (increase(rainband_dead_letters_total[15m])) > 100
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.topology }} is rejecting many records"
      - alert: TopologyRejecting
        expr: max by (topology, component) (rainband_rejecting) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.topology }} rejects most records"
      - alert: TopologyLostRecords
        expr: max by (topology) (rainband_gap_offsets_total) > 0
        labels: { severity: critical }
        annotations:
          summary: "Retention removed records before {{ $labels.topology }} read them"
      - alert: TopologyRestarting
        expr: resets(rainband_uptime_seconds[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "A worker of {{ $labels.topology }} keeps restarting"
      # This alert also fires for a day after a `deactivate` or a `kill`.
      - alert: TopologyDown
        expr: max by (topology) (max_over_time(rainband_running[1d])) == 1 unless max by (topology) (rainband_running) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topology }} has no running worker"
      # The next two alerts need a running `topology audit --every`.
      - alert: TopologyAuditFault
        expr: rainband_audit_faults > 0
        labels: { severity: critical }
        annotations:
          summary: "The audit of {{ $labels.topology }} has found a fault: {{ $labels.kind }}"
      - alert: TopologyNotAudited
        expr: time() - rainband_audit_finished_timestamp_seconds > 6 * 3600
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "No audit of {{ $labels.topology }} has finished in the last six hours"
