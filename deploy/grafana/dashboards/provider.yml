apiVersion: 1
providers:
  - { name: NovelProbe, type: file, options: { path: /etc/grafana/provisioning/dashboards } }
