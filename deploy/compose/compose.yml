# Prometheus, Alertmanager and Grafana for the monitoring host; with `--profile node`, the exporter too.
# On a node with only AMD GPUs, use `--profile amd-node` instead.
# They share the host's network, so that the same config files serve with and without containers.
version: "3.9"

x-service: &service
  network_mode: host
  restart: unless-stopped

services:
  prometheus:
    <<: *service
    image: prom/prometheus:v2.42.0
    command:
      - --config.file=/assets/deploy/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=400d
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ../prometheus:/assets/deploy/prometheus:ro
      - ../../alerts:/assets/alerts:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.25.0
    command:
      - --config.file=/assets/alerts/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ../../alerts:/assets/alerts:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:11.6.0
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GPULEDGER_PROMETHEUS_URL: http://127.0.0.1:9090
      GPULEDGER_DASHBOARDS: /assets/dashboards
    volumes:
      - ../grafana:/etc/grafana/provisioning:ro
      - ../../dashboards:/assets/dashboards:ro
      - grafana:/var/lib/grafana

  gpuledger-amd: &exporter
    <<: *service
    profiles: [amd-node]
    image: gpuledger  # built from deploy/container/Containerfile
    command: [serve, --state-dir=/var/lib/gpuledger, --path.cgroupfs=/host/cgroup]
    pid: host
    cap_add: [SYS_ADMIN, NET_ADMIN, SYS_PTRACE]
    device_cgroup_rules: ["c 226:* rw"]  # AMD's driver lists a GPU only to those who may open its render node
    volumes:
      - /sys/fs/cgroup:/host/cgroup
      - /etc/passwd:/etc/passwd:ro
      - gpuledger:/var/lib/gpuledger

  gpuledger:
    <<: *exporter
    profiles: [node]
    runtime: nvidia
    environment:
      NVIDIA_MIG_MONITOR_DEVICES: all  # needs SYS_ADMIN. Restart the container after making MIG instances

volumes:
  prometheus:
  alertmanager:
  grafana:
  gpuledger:
