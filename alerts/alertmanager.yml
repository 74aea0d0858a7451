# Written by `gpuledger assets`. Change site.yml and run it again, rather than this file.
global:
  smtp_smarthost: localhost:25
  smtp_from: gpuledger@localhost
  smtp_require_tls: false
templates:
- gpuledger.tmpl
route:
  receiver: admins
  group_by:
  - alertname
  - cluster
  - remedy
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 24h
  routes:
  - matchers:
    - alertname="GpuledgerUserLowEfficiency"
    repeat_interval: 4d
    group_by:
    - alertname
    - cluster
    - user
    group_wait: 2m
    group_interval: 4h
    routes: []
  - matchers:
    - category="waste"
    group_by:
    - alertname
    - cluster
    - user
    group_wait: 2m
    group_interval: 4h
    routes: []
  - matchers:
    - alertname="GpuledgerHubCardReported"
    receiver: webhook
inhibit_rules:
- source_matchers:
  - alertname=~"GpuledgerExporterDown|GpuledgerDriverFailing"
  target_matchers:
  - alertname=~"Gpuledger.+"
  - gpu!=""
  equal:
  - cluster
  - instance
- source_matchers:
  - remedy="reboot"
  target_matchers:
  - remedy="reset"
  equal:
  - cluster
  - instance
  - gpu
- source_matchers:
  - alertname="GpuledgerHardwareXid"
  target_matchers:
  - alertname!="GpuledgerHardwareXid"
  - remedy!=""
  equal:
  - cluster
  - instance
  - gpu
  - remedy
- source_matchers:
  - alertname="GpuledgerHubCardReported"
  target_matchers:
  - remedy!=""
  equal:
  - uuid
- source_matchers:
  - alertname="GpuledgerHubCardReported"
  target_matchers:
  - alertname="GpuledgerRowRemapFailed"
  equal:
  - uuid
receivers:
- name: admins
  email_configs:
  - to: root@localhost
    headers:
      Subject: '{{ template "gpuledger.admin.subject" . }}'
      Auto-Submitted: auto-generated
    text: '{{ template "gpuledger.admin.text" . }}'
    html: ''
    send_resolved: false
  webhook_configs: []
- name: webhook
  webhook_configs: []
