global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: novelprobe
    dns_sd_configs:
      - { names: [novelprobe], type: A, port: 8000 }
