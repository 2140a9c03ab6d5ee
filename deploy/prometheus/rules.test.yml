# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: one key on two replicas, whose rate goes from 1% to 30% after two hours, beside a far busier key
    interval: 1m
    input_series:
      - { series: 'novelprobe_audits_total{instance="a", model="m", key="app", stage="completion", verdict="novel"}', values: 0+99x120 11950+70x30 }
      - { series: 'novelprobe_audits_total{instance="b", model="m", key="app", stage="completion", verdict="memorized"}', values: 0+1x120 150+30x30 }
      - { series: 'novelprobe_audits_total{instance="a", model="m", key="busy", stage="completion", verdict="novel"}', values: 0+9900x150 }
      - { series: 'novelprobe_audits_total{instance="a", model="m", key="busy", stage="completion", verdict="memorized"}', values: 0+100x150 }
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
          - exp_labels: { severity: warning, model: m, key: app, stage: completion }
            exp_annotations:
              summary: The memorization rate at the completion stage has tripled, for app.
              runbook: docs/monitoring.md#memorizationraterising
      - alertname: MemorizationRateHigh
        eval_time: 145m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, key: app, stage: completion }
            exp_annotations:
              summary: Over 20% of verdicts at the completion stage are memorized, for app.
              runbook: docs/monitoring.md#memorizationratehigh

  - name: keys that are each too quiet raise one alert together, and a key that stands out raises only its own
    interval: 1m
    input_series:
      - { series: 'novelprobe_audits_total{model="m", key="a", stage="prompt", verdict="memorized"}', values: 0+4x20 }
      - { series: 'novelprobe_audits_total{model="m", key="b", stage="prompt", verdict="memorized"}', values: 0+4x20 }
      - { series: 'novelprobe_audits_total{model="m", key="a", stage="completion", verdict="memorized"}', values: 0+40x20 }
    alert_rule_test:
      - alertname: MemorizationRateHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, stage: prompt }
            exp_annotations:
              summary: Over 20% of verdicts at the prompt stage are memorized, for all keys.
              runbook: docs/monitoring.md#memorizationratehigh
          - exp_labels: { severity: warning, model: m, key: a, stage: completion }
            exp_annotations:
              summary: Over 20% of verdicts at the completion stage are memorized, for a.
              runbook: docs/monitoring.md#memorizationratehigh

  - name: a trickle of requests, allowed works and offline audits raise no rate alert
    interval: 1m
    input_series:
      - { series: 'novelprobe_audits_total{model="m", key="a", stage="prompt", verdict="memorized"}', values: 0+1x40 }
      - { series: 'novelprobe_audits_total{model="m", key="a", stage="completion", verdict="memorized"}', values: 0+10x40 }
      - { series: 'novelprobe_audits_total{model="m", key="a", stage="completion", verdict="allowed"}', values: 0+90x40 }
      - { series: 'novelprobe_offline_audits_total{model="m", key="a", verdict="memorized"}', values: 0+900x40 }
    alert_rule_test:
      - { alertname: MemorizationRateHigh, eval_time: 40m }

  - name: faults
    interval: 1m
    input_series:
      - { series: 'novelprobe_errors_total{model="m", key="a", code="invalid_request"}', values: 0+5x20 }
      - { series: 'novelprobe_errors_total{model="m", key="a", code="audit_failed"}', values: 0x10 1x10 }
      - { series: 'novelprobe_cache_up{instance="a"}', values: 1 1 0 1 1x6 0x10 }
      - { series: 'up{job="novelprobe"}', values: 1x10 0x10 }
    alert_rule_test:
      - { alertname: ProbeErrors, eval_time: 9m }
      - { alertname: ScoreCacheLost, eval_time: 2m }
      - { alertname: NovelProbeDown, eval_time: 9m }
      - alertname: ProbeErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, model: m, key: a }
            exp_annotations:
              summary: Requests of a are failing without a verdict.
              runbook: docs/monitoring.md#probeerrors
      - alertname: ScoreCacheLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: A replica cannot reach Redis. It computes every score afresh, and its findings wait in memory.
              runbook: docs/monitoring.md#scorecachelost
      - alertname: NovelProbeDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No replica answers Prometheus.
              runbook: docs/monitoring.md#novelprobedown
