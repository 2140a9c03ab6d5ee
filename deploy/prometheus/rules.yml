groups:
  - name: novelprobe
    rules:
      # By stage, because a generation is audited once at each.
      - record: novelprobe:audits:rate5m
        expr: sum by (model, stage) (rate(novelprobe_audits_total{verdict=~"memorized|novel"}[5m]))
      - record: novelprobe:memorized:ratio_rate5m
        expr: sum by (model, stage) (rate(novelprobe_audits_total{verdict="memorized"}[5m])) / (novelprobe:audits:rate5m > 0)
      - record: novelprobe:memorized:ratio_rate6h
        expr: |
          sum by (model, stage) (rate(novelprobe_audits_total{verdict="memorized"}[6h]))
          / (sum by (model, stage) (rate(novelprobe_audits_total{verdict=~"memorized|novel"}[6h])) > 0)

      - alert: MemorizationRateHigh
        expr: novelprobe:memorized:ratio_rate5m > 0.2 and novelprobe:audits:rate5m > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 20% of verdicts at the {{ $labels.stage }} stage are memorized.
      - alert: MemorizationRateRising
        expr: |
          novelprobe:memorized:ratio_rate5m > 3 * (novelprobe:memorized:ratio_rate6h offset 30m) + 0.02
          and novelprobe:audits:rate5m > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The memorization rate at the {{ $labels.stage }} stage is three times its usual level.
      - alert: ProbeErrors
        expr: sum by (model) (increase(novelprobe_errors_total{code="audit_failed"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Requests are failing without a verdict. The service's log has the cause.
      - alert: ScoreCacheLost
        expr: novelprobe_cache_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A replica cannot reach Redis, and computes every score afresh.
      - alert: NovelProbeDown
        expr: absent(up{job="novelprobe"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica answers Prometheus.
