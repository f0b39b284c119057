# docs/tasks/monitoring.md says what to do about each.
groups:
  - name: understory-service-alerts
    rules:
      - alert: UnderstoryDown
        expr: max by (namespace, job) (up{job="understory"}) == 0 or absent(up{job="understory"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica can be scraped.

      - alert: UnderstoryReplicaDown
        expr: up{job="understory"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: UnderstoryRestarting
        expr: changes(process_start_time_seconds{job="understory"}[30m]) >= 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."

      # A caller's bad rows are for the next alert. To the server, a deadline that passes is a cancellation.
      - alert: UnderstoryFailingCalls
        expr: |
          sum by (namespace, model) (
            rate(understory_requests_total{code=~"INTERNAL|UNKNOWN|DATA_LOSS|DEADLINE_EXCEEDED|CANCELLED"}[5m])
          )
          / sum by (namespace, model) (rate(understory_requests_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.model }} fail or time out."

      # Callers' mistakes page only when they are most of a model's calls. Calls that reach no model,
      # as with a wrong name or token, are compared with all calls.
      - alert: UnderstoryRejectingCalls
        expr: |
          (
            model:understory_rejected:increase30m{model!=""} / model:understory_judged:increase30m > 0.5
            or model:understory_rejected:increase30m{model=""}
            / ignoring (model) sum without (model) (model:understory_judged:increase30m) > 0.05
          ) and model:understory_rejected:increase30m >= 3
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls {{ with $labels.model }}to {{ . }} are rejected{{ else }}reach no model{{ end }}."

      - alert: UnderstoryNotReady
        expr: max by (namespace) (understory_ready) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica is ready.

      - alert: UnderstoryOverloaded
        expr: |
          sum by (namespace) (rate(understory_refusals_total[5m]))
          / sum by (namespace) (rate(understory_requests_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are turned away because replicas are full."

      # A stream lasts as long as its client likes, so only unary calls count.
      - alert: UnderstorySlow
        expr: |
          histogram_quantile(0.99, sum by (namespace, model, le) (
            rate(understory_request_duration_seconds_bucket{method=~"Predict|Explain|ModelInfer"}[5m])
          )) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The slowest 1% of calls to {{ $labels.model }} take over {{ $value | humanizeDuration }}."

      # Version 0 stands for the model's folder and its labels.json.
      - alert: UnderstoryModelBroken
        expr: max by (namespace, model, version) (understory_model_broken) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.model }}{{ if eq $labels.version "0" }} has a fault in its labels or its folder{{ else }}:{{ $labels.version }} does not load{{ end }}.'

      - alert: UnderstoryReplicasDisagree
        expr: |
          count by (namespace, model, version) (understory_model_info)
          < on (namespace) group_left () count by (namespace) (understory_build_info)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Only some replicas serve {{ $labels.model }}:{{ $labels.version }}."

      - alert: UnderstoryDecisionLogFailing
        expr: understory_decision_log_failing == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write its decision log, and refuses calls."

      - alert: UnderstoryGpuLost
        expr: understory_gpu_lost == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has left its GPU after a CUDA error."

      # The check runs at load, before the first scrape, so the counter is never seen to rise.
      - alert: UnderstoryGpuMismatch
        expr: understory_self_check_mismatches_total > 0
        labels:
          severity: warning
        annotations:
          summary: "On {{ $labels.instance }} the GPU's answers for {{ $labels.model }} differed from the CPU's."

  - name: understory-model-alerts
    rules:
      - alert: UnderstoryColumnDrift
        expr: column:understory_drift:psi30m > 0.25
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.column }} of {{ $labels.model }}:{{ $labels.version }} has drifted from training: PSI {{ $value | printf "%.2f" }}.'

      - alert: UnderstoryMissingValues
        expr: |
          column:understory_missing:ratio30m
          - ignoring (bin) bin:understory_training_rows:ratio{bin="missing"} > 0.1
          and ignoring (column) version:understory_watched_rows:increase30m >= 1000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.column }} of {{ $labels.model }}:{{ $labels.version }} is missing in {{ $value | humanizePercentage }} more of the rows than in training."

      - alert: UnderstoryUnseenCategories
        expr: |
          column:understory_unseen:ratio30m > 0.05
          and ignoring (column) version:understory_watched_rows:increase30m >= 1000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.column }} of {{ $labels.model }}:{{ $labels.version }} has an unseen category in {{ $value | humanizePercentage }} of rows."
