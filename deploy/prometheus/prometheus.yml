global:
  scrape_interval: 15s

scrape_configs:
  - job_name: gpuledger
    file_sd_configs:
      - files: [targets/*.yml]  # written by targets-from-sinfo
