# For `promtool test rules`. tests/rules/test_alerts.py runs it against the rules without their annotations.
rule_files: [../alerting.rules.yml, ../recording.rules.yml]
tests:
  - name: an exporter is down, and another service is not our business
    interval: 1m
    input_series:
      - {series: 'up{job="gpuledger", instance="n1"}', values: 1x5 0x10}
      - {series: 'up{job="node", instance="n1"}', values: 0x16}
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuledgerExporterDown}
      - eval_time: 12m
        alertname: GpuledgerExporterDown
        exp_alerts:
          - exp_labels: {category: health, severity: critical, job: gpuledger, instance: n1}

  - name: one lost card raises one alert, a failing driver another, and a release none at first
    interval: 1m
    input_series:
      - {series: 'gpuledger_collector_success{instance="one-lost", collector="devices"}', values: 0x250}
      - {series: 'gpuledger_gpu_up{instance="one-lost", gpu="0"}', values: 0x250}
      - {series: 'gpuledger_gpu_up{instance="one-lost", gpu="1"}', values: 1x250}
      - {series: 'gpuledger_collector_success{instance="all-lost", collector="devices"}', values: 0x250}
      - {series: 'gpuledger_gpu_up{instance="all-lost", gpu="0"}', values: 0x250}
      - {series: 'gpuledger_collector_success{instance="released", collector="devices"}', values: 0x250}
      - {series: 'gpuledger_gpu_up{instance="released", gpu="0"}', values: 0x250}
      - {series: 'gpuledger_driver_released{instance="released"}', values: 1x250}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuledgerGpuLost}
      - eval_time: 6m
        alertname: GpuledgerGpuLost
        exp_alerts:
          - exp_labels: {category: health, severity: critical, instance: one-lost, gpu: 0, remedy: reboot}
      - {eval_time: 4m, alertname: GpuledgerDriverFailing}
      - eval_time: 6m
        alertname: GpuledgerDriverFailing
        exp_alerts:
          - exp_labels: {category: health, severity: critical, instance: all-lost, collector: devices}
      - {eval_time: 6m, alertname: GpuledgerCollectorFailing}
      - {eval_time: 6m, alertname: GpuledgerGpuMissing}
      - {eval_time: 230m, alertname: GpuledgerDriverLeftReleased}
      - eval_time: 245m
        alertname: GpuledgerDriverLeftReleased
        exp_alerts:
          - exp_labels: {category: health, severity: warning, instance: released}

  - name: the ledger cannot be saved
    interval: 1m
    input_series:
      - {series: 'gpuledger_collector_success{collector="store"}', values: 0x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: GpuledgerCollectorFailing
        exp_alerts:
          - exp_labels: {category: health, severity: warning, collector: store}

  - name: a card does not come back
    interval: 1m
    input_series:
      - {series: 'gpuledger_gpu_up{instance="n1", gpu="0", uuid="A"}', values: 1x30}
      - {series: 'gpuledger_gpu_up{instance="n1", gpu="1", uuid="B"}', values: 1x10 stale}
    alert_rule_test:
      - eval_time: 20m
        alertname: GpuledgerGpuMissing
        exp_alerts:
          - exp_labels: {category: health, severity: critical, instance: n1}

  - name: the first hardware Xid fires though its series is new, and clears; an application's does not
    interval: 1m
    input_series:
      - {series: 'gpuledger_gpu_xid_last_timestamp_seconds{xid="31"}', values: 60x90}
      - {series: 'gpuledger_gpu_xid_last_timestamp_seconds{xid="79"}', values: _x10 600x80}
      - {series: 'gpuledger_gpu_xid_last_timestamp_seconds{xid="48"}', values: _x10 600x80}
    alert_rule_test:
      - {eval_time: 5m, alertname: GpuledgerHardwareXid}
      - eval_time: 11m
        alertname: GpuledgerHardwareXid
        exp_alerts:
          - exp_labels: {category: health, severity: critical, xid: 79, remedy: reboot}
          - exp_labels: {category: health, severity: critical, xid: 48, remedy: reset}
      - {eval_time: 75m, alertname: GpuledgerHardwareXid}

  - name: memory faults, until the reset
    interval: 1m
    input_series:
      - {series: 'gpuledger_gpu_ecc_errors_since_reset{kind="corrected"}', values: 9x10}
      - {series: 'gpuledger_gpu_ecc_errors_since_reset{kind="uncorrected"}', values: 2x5 0x5}
      - {series: 'gpuledger_gpu_row_remap_pending{gpu="0"}', values: 1x5 0x5}
      - {series: 'gpuledger_gpu_page_retirement_pending{gpu="1"}', values: 1x5 0x5}
      - {series: 'gpuledger_gpu_row_remap_failed', values: 1x5 0x5}
      - {series: 'gpuledger_gpu_recovery_action{gpu="0"}', values: 1x5 0x5}
      - {series: 'gpuledger_gpu_recovery_action{gpu="1"}', values: 2x5 0x5}
      - {series: 'gpuledger_gpu_recovery_action{gpu="2"}', values: 7x5 0x5}
    alert_rule_test:
      - eval_time: 2m
        alertname: GpuledgerUncorrectableEcc
        exp_alerts:
          - exp_labels: {category: health, severity: critical, kind: uncorrected, remedy: reset}
      - eval_time: 2m
        alertname: GpuledgerRowRemapPending
        exp_alerts:
          - exp_labels: {category: health, severity: warning, gpu: 0, remedy: reset}
          - exp_labels: {category: health, severity: warning, gpu: 1, remedy: reset}
      - eval_time: 2m
        alertname: GpuledgerRowRemapFailed
        exp_alerts:
          - exp_labels: {category: health, severity: critical}
      - eval_time: 2m
        alertname: GpuledgerRecoveryNeeded
        exp_alerts:
          - exp_labels: {category: health, severity: critical, gpu: 0, remedy: reset}
          - exp_labels: {category: health, severity: critical, gpu: 1, remedy: reboot}
          - exp_labels: {category: health, severity: critical, gpu: 2, remedy: reboot}
      - {eval_time: 9m, alertname: GpuledgerUncorrectableEcc}
      - {eval_time: 9m, alertname: GpuledgerRowRemapPending}
      - {eval_time: 9m, alertname: GpuledgerRowRemapFailed}
      - {eval_time: 9m, alertname: GpuledgerRecoveryNeeded}

  - name: heat and the power brake count; the power cap is routine
    interval: 1m
    input_series:
      - {series: 'gpuledger_gpu_throttled_seconds_total{reason="power_cap"}', values: 0+60x40}
      - {series: 'gpuledger_gpu_throttled_seconds_total{reason="hw_thermal"}', values: 0x20 0+30x20}
      - {series: 'gpuledger_gpu_throttled_seconds_total{reason="power_brake"}', values: 0x20 0+30x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: GpuledgerThrottled}
      - eval_time: 40m
        alertname: GpuledgerThrottled
        exp_alerts:
          - exp_labels: {category: health, severity: warning, reason: hw_thermal}
          - exp_labels: {category: health, severity: warning, reason: power_brake}

  - name: an AMD card's errors outlast a reset
    interval: 1m
    input_series:
      - {series: 'gpuledger_gpu_ecc_errors_since_reset{kind="uncorrected", uuid="A"}', values: 1x5}
      - {series: 'gpuledger_gpu_info{uuid="A", vendor="amd"}', values: 1x5}
    alert_rule_test:
      - eval_time: 2m
        alertname: GpuledgerUncorrectableEcc
        exp_alerts:
          - exp_labels: {category: health, severity: critical, kind: uncorrected, uuid: A, remedy: reboot}
