# Example alerts for Prometheus. docs/watching.md describes the metrics.
groups:
  - name: npud
    rules:
      - alert: TrainingStalled
        expr: max by (job_key) (npud_rank_stalled) == 1
        for: 15m # Longer than a checkpoint or an evaluation.
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job_key }} makes no steps. 'npuctl why' names the rank that it waits for."
      # Not for a job that waits for work, whose steps grow with its requests.
      - alert: TrainingSlowed
        expr: >
          max by (job_key) (npud_rank_step_seconds{stat="median"})
          > 1.3 * max by (job_key) (quantile_over_time(0.5, npud_rank_step_seconds{stat="median"}[6h]))
          unless on (job_key) npud_rank_idle
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_key }} is slower than it has been over the last six hours."
      - alert: TrainingLosesTime
        expr: max by (job_key, cause) (npud_job_lost_seconds{cause!="unknown"}) > 120 # Of 600.
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_key }} loses time to {{ $labels.cause }}. 'npuctl why' has the rank and the line."
      - alert: RankDied
        expr: max by (job_key) (npud_rank_died) == 1
        labels:
          severity: critical
        annotations:
          summary: "A rank of {{ $labels.job_key }} has died. 'npuctl why' says which went first, and how."
      - alert: CapturesFailing
        expr: increase(npud_captures_total{outcome=~"failed|partial"}[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A capture on {{ $labels.instance }} went wrong. 'npuctl captures' lists them."
      - alert: CertificateExpiring
        expr: npud_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} expires within 30 days."
