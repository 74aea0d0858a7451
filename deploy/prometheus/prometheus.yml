# Paths are relative to this file. Retention is a flag: see prometheus.default.
global:
  scrape_interval: 15s

rule_files:
  - ../../alerts/*.rules.yml

scrape_configs:
  - job_name: gpuledger
    file_sd_configs:
      - files: [targets/*.yml]  # written by targets-from-sinfo

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]
