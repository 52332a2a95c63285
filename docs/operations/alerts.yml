# Example alert rules for Prometheus. Choose the thresholds by how late your data may be.
groups:
  - name: rainband
    rules:
      - alert: TopologyBehind
        expr: max by (topology) (rainband_lag_seconds) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topology }} is {{ $value | humanizeDuration }} behind"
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
          summary: "{{ $labels.topic }}:{{ $labels.partition }} waits for a person"
          action: "topology status {{ $labels.topology }}"
      # Set `for` well above `roll_age`.
      - alert: TopologyNotCommitting
        expr: rainband_uncommitted_records > 0 and changes(rainband_committed_offset[10m]) == 0
        for: 20m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}:{{ $labels.partition }} has records, and commits none"
      - alert: TopologyDeadLetters
        expr: sum by (topology, component) (increase(rainband_dead_letters_total[15m])) > 100
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.topology }} rejects many records"
      - alert: TopologyLostRecords
        expr: max by (topology) (rainband_gap_offsets_total) > 0
        labels: { severity: critical }
        annotations:
          summary: "Retention removed records before {{ $labels.topology }} read them"
      - alert: TopologyRestarting
        expr: resets(rainband_uptime_seconds[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "A worker of {{ $labels.topology }} restarts again and again"
      # It also fires for a day after a `deactivate` or a `kill`.
      - alert: TopologyDown
        expr: max by (topology) (max_over_time(rainband_ready[1d])) == 1 unless max by (topology) (rainband_ready) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topology }} has no worker that is ready"
      # These two need `topology audit --every`.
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
          summary: "No audit of {{ $labels.topology }} has been finished for hours"
