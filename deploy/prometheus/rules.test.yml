# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: two replicas, whose rate goes from 1% to 30% after two hours
    interval: 1m
    input_series:
      - { series: 'novelprobe_audits_total{instance="a", model="m", stage="completion", verdict="novel"}', values: 0+99x120 11950+70x30 }
      - { series: 'novelprobe_audits_total{instance="b", model="m", stage="completion", verdict="memorized"}', values: 0+1x120 150+30x30 }
    promql_expr_test:
      - expr: round(100 * novelprobe:memorized:ratio_rate5m)
        eval_time: 60m
        exp_samples: [{ labels: '{model="m", stage="completion"}', value: 1 }]
    alert_rule_test:
      - { alertname: MemorizationRateRising, eval_time: 119m }
      - { alertname: MemorizationRateHigh, eval_time: 130m }
      - alertname: MemorizationRateRising
        eval_time: 130m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, stage: completion }
            exp_annotations: { summary: The memorization rate at the completion stage is three times its usual level. }
      - alertname: MemorizationRateHigh
        eval_time: 145m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, stage: completion }
            exp_annotations: { summary: Over 20% of verdicts at the completion stage are memorized. }

  - name: a trickle of requests raises no rate alert
    interval: 1m
    input_series:
      - { series: 'novelprobe_audits_total{model="m", stage="prompt", verdict="memorized"}', values: 0+1x40 }
    alert_rule_test:
      - { alertname: MemorizationRateHigh, eval_time: 40m }

  - name: faults
    interval: 1m
    input_series:
      - { series: 'novelprobe_errors_total{model="m", code="invalid_request"}', values: 0+5x20 }
      - { series: 'novelprobe_errors_total{model="m", code="audit_failed"}', values: 0x10 1x10 }
      - { series: 'novelprobe_cache_up{instance="a"}', values: 1 1 0 1 1x6 0x10 }
      - { series: 'up{job="novelprobe"}', values: 1x10 0x10 }
    alert_rule_test:
      - { alertname: ProbeErrors, eval_time: 9m }
      - { alertname: ScoreCacheLost, eval_time: 2m }
      - { alertname: NovelProbeDown, eval_time: 9m }
      - alertname: ProbeErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, model: m }
            exp_annotations: { summary: Requests are failing without a verdict. The service's log has the cause. }
      - alertname: ScoreCacheLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "A replica cannot reach Redis, and computes every score afresh." }
      - alertname: NovelProbeDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No replica answers Prometheus. }
