# Paths are relative to this file. Retention is a flag: see prometheus.default.
global:
  scrape_interval: 15s

rule_files:
  - ../../alerts/*.rules.yml

scrape_configs:
  - job_name: gpuledger
    file_sd_configs:
      - files: [targets/*.yml]  # written by targets-from-sinfo
  - job_name: gpuledger-hub  # the hub's alerts know it by this name
    honor_labels: true  # its `cluster` is that of the node which it speaks of
    file_sd_configs:
      - files: [hubs*.yml]  # a site with no hub has no such file

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]
