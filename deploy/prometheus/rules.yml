groups:
  - name: novelprobe
    rules:
      # By stage, because a generation is audited once at each. Offline audits have a counter of their own,
      # and a recitation of an allowed work counts as traffic alone.
      - record: novelprobe:audits_by_key:rate5m
        expr: sum by (model, key, stage) (rate(novelprobe_audits_total{verdict=~"memorized|novel|allowed"}[5m]))
      - record: novelprobe:memorized_by_key:ratio_rate5m
        expr: |
          sum by (model, key, stage) (rate(novelprobe_audits_total{verdict="memorized"}[5m]))
          / (novelprobe:audits_by_key:rate5m > 0)
      - record: novelprobe:memorized_by_key:ratio_rate6h
        expr: |
          sum by (model, key, stage) (rate(novelprobe_audits_total{verdict="memorized"}[6h]))
          / (sum by (model, key, stage) (rate(novelprobe_audits_total{verdict=~"memorized|novel|allowed"}[6h])) > 0)
      - record: novelprobe:audits:rate5m
        expr: sum without (key) (novelprobe:audits_by_key:rate5m)
      - record: novelprobe:memorized:ratio_rate5m
        expr: sum by (model, stage) (rate(novelprobe_audits_total{verdict="memorized"}[5m])) / (novelprobe:audits:rate5m > 0)
      - record: novelprobe:memorized:ratio_rate6h
        expr: |
          sum by (model, stage) (rate(novelprobe_audits_total{verdict="memorized"}[6h]))
          / (sum by (model, stage) (rate(novelprobe_audits_total{verdict=~"memorized|novel|allowed"}[6h])) > 0)

      # Each rate alert names the keys at fault. If none stands out, it looks at all of them together.
      - alert: MemorizationRateHigh
        expr: |
          (novelprobe:memorized_by_key:ratio_rate5m > 0.2 and novelprobe:audits_by_key:rate5m > 0.1)
          or on (model, stage)
          (novelprobe:memorized:ratio_rate5m > 0.2 and novelprobe:audits:rate5m > 0.1)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 20% of verdicts at the {{ $labels.stage }} stage are memorized, for {{ or $labels.key "all keys" }}.
          runbook: docs/monitoring.md#memorizationratehigh
      - alert: MemorizationRateRising
        expr: |
          (
            novelprobe:memorized_by_key:ratio_rate5m > 3 * (novelprobe:memorized_by_key:ratio_rate6h offset 30m) + 0.02
            and novelprobe:audits_by_key:rate5m > 0.1
          ) or on (model, stage) (
            novelprobe:memorized:ratio_rate5m > 3 * (novelprobe:memorized:ratio_rate6h offset 30m) + 0.02
            and novelprobe:audits:rate5m > 0.1
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The memorization rate at the {{ $labels.stage }} stage has tripled, for {{ or $labels.key "all keys" }}.
          runbook: docs/monitoring.md#memorizationraterising
      - alert: ProbeErrors
        expr: sum by (model, key) (increase(novelprobe_errors_total{code="audit_failed"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Requests of {{ or $labels.key "a key" }} are failing without a verdict.
          runbook: docs/monitoring.md#probeerrors
      - alert: ScoreCacheLost
        expr: novelprobe_cache_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A replica cannot reach Redis. It computes every score afresh, and its findings wait in memory.
          runbook: docs/monitoring.md#scorecachelost
      - alert: NovelProbeDown
        expr: absent(up{job="novelprobe"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica answers Prometheus.
          runbook: docs/monitoring.md#novelprobedown
