# For `promtool test rules`. tests/rules/test_alerts.py runs it against the rules without their annotations.
rule_files: [../alerting.rules.yml, ../recording.rules.yml]
tests:
  - name: a job is idle only when all its GPUs are, on all its nodes
    interval: 1m
    input_series:
      - {series: 'gpuledger_job_gpu_info{instance="n1", jobid="1", user="alice", gpu="0", source="scheduler"}', values: 1x130}
      - {series: 'gpuledger_job_quiet_seconds{instance="n1", jobid="1", user="alice", gpu="0"}', values: 0+60x130}
      - {series: 'gpuledger_job_gpu_seconds_total{instance="n1", jobid="1", user="alice", gpu="0", state="busy"}', values: 0x130}
      - {series: 'gpuledger_job_gpu_info{instance="n1", jobid="2", user="bob", gpu="1", source="scheduler"}', values: 1x130}
      - {series: 'gpuledger_job_quiet_seconds{instance="n1", jobid="2", user="bob", gpu="1"}', values: 0+60x130}
      - {series: 'gpuledger_job_gpu_info{instance="n2", jobid="2", user="bob", gpu="1", source="scheduler"}', values: 1x130}
      - {series: 'gpuledger_job_quiet_seconds{instance="n2", jobid="2", user="bob", gpu="1"}', values: 0x130}
      - {series: 'gpuledger_job_gpu_seconds_total{instance="n2", jobid="2", user="bob", gpu="1", state="busy"}', values: 0+50x130}
    alert_rule_test:
      - {eval_time: 59m, alertname: GpuledgerJobIdle}
      - eval_time: 61m
        alertname: GpuledgerJobIdle
        exp_alerts:
          - exp_labels: {category: waste, severity: warning, instance: n1, jobid: 1, user: alice, gpu: 0, source: scheduler}
      - {eval_time: 119m, alertname: GpuledgerJobPartlyIdle}
      - eval_time: 121m
        alertname: GpuledgerJobPartlyIdle
        exp_alerts:
          - exp_labels: {category: waste, severity: warning, instance: n1, jobid: 2, user: bob, gpu: 1, source: scheduler}

  - name: unmeasured is never idle, even after a quiet spell, and neither is a job with one such GPU
    interval: 1m
    input_series:
      - {series: 'gpuledger_job_gpu_info{jobid="1", gpu="0", source="scheduler"}', values: 1x130}
      - {series: 'gpuledger_job_quiet_seconds{jobid="1", gpu="0"}', values: 0+60x70 4200x60}
      - {series: 'gpuledger_job_gpu_info{jobid="2", gpu="1", source="scheduler"}', values: 1x130}
      - {series: 'gpuledger_job_quiet_seconds{jobid="2", gpu="1"}', values: 0+60x130}
      - {series: 'gpuledger_job_gpu_info{jobid="2", gpu="2", source="scheduler"}', values: 1x130}
    alert_rule_test:
      - {eval_time: 130m, alertname: GpuledgerJobIdle}
      - {eval_time: 130m, alertname: GpuledgerJobPartlyIdle}

  - name: another cluster's job with the same ID does not excuse an idle one
    interval: 1m
    input_series:
      - {series: 'gpuledger_job_gpu_info{cluster="a", jobid="1", user="alice", source="scheduler"}', values: 1x70}
      - {series: 'gpuledger_job_quiet_seconds{cluster="a", jobid="1", user="alice"}', values: 0+60x70}
      - {series: 'gpuledger_job_gpu_info{cluster="b", jobid="1", user="alice", source="scheduler"}', values: 1x70}
      - {series: 'gpuledger_job_quiet_seconds{cluster="b", jobid="1", user="alice"}', values: 0x70}
    alert_rule_test:
      - eval_time: 70m
        alertname: GpuledgerJobIdle
        exp_alerts:
          - exp_labels: {category: waste, severity: warning, cluster: a, jobid: 1, user: alice, source: scheduler}

  - name: stuck takes all of always busy, little power and no memory traffic
    interval: 1m
    input_series:
      - {series: 'gpuledger_job_gpu_info{jobid="1", uuid="A", source="scheduler"}', values: 1x40}
      - {series: 'gpuledger_job_gpu_seconds_total{jobid="1", uuid="A", state="busy"}', values: 0+60x40}
      - {series: 'gpuledger_job_memory_active_seconds_total{jobid="1", uuid="A"}', values: 0x40}
      - {series: 'gpuledger_job_gpu_info{jobid="moves-memory", uuid="A", source="scheduler"}', values: 1x40}
      - {series: 'gpuledger_job_gpu_seconds_total{jobid="moves-memory", uuid="A", state="busy"}', values: 0+60x40}
      - {series: 'gpuledger_job_memory_active_seconds_total{jobid="moves-memory", uuid="A"}', values: 0+20x40}
      - {series: 'gpuledger_job_gpu_info{jobid="draws-power", uuid="B", source="scheduler"}', values: 1x40}
      - {series: 'gpuledger_job_gpu_seconds_total{jobid="draws-power", uuid="B", state="busy"}', values: 0+60x40}
      - {series: 'gpuledger_job_memory_active_seconds_total{jobid="draws-power", uuid="B"}', values: 0x40}
      - {series: 'gpuledger_gpu_power_watts{uuid="A"}', values: 90x40}
      - {series: 'gpuledger_gpu_power_watts{uuid="B"}', values: 350x40}
      - {series: 'gpuledger_gpu_power_limit_watts{uuid="A"}', values: 400x40}
      - {series: 'gpuledger_gpu_power_limit_watts{uuid="B"}', values: 400x40}
    alert_rule_test:
      - {eval_time: 25m, alertname: GpuledgerJobStuck}
      - eval_time: 40m
        alertname: GpuledgerJobStuck
        exp_alerts:
          - exp_labels: {category: waste, severity: warning, jobid: 1, uuid: A, source: scheduler}

  - name: a node that books stuck time is taken at its word, while that time grows
    interval: 1m
    input_series:
      - {series: 'gpuledger_build_info{version="0.10.0"}', values: 1x40}
      - {series: 'gpuledger_job_gpu_info{jobid="1", uuid="A", source="scheduler"}', values: 1x40}
      - {series: 'gpuledger_job_gpu_seconds_total{jobid="1", uuid="A", state="busy"}', values: 0+60x40}
      - {series: 'gpuledger_job_memory_active_seconds_total{jobid="1", uuid="A"}', values: 0x40}
      - {series: 'gpuledger_gpu_power_watts{uuid="A"}', values: 90x40}
      - {series: 'gpuledger_gpu_power_limit_watts{uuid="A"}', values: 400x40}
      - {series: 'gpuledger_job_gpu_info{jobid="2", uuid="B", source="scheduler"}', values: 1x40}
      - {series: 'gpuledger_job_stuck_for_seconds{jobid="2", uuid="B"}', values: 1801+60x10 2401x30}
    alert_rule_test:
      - eval_time: 1m
        alertname: GpuledgerJobStuck
        exp_alerts:
          - exp_labels: {category: waste, severity: warning, jobid: 2, uuid: B, source: scheduler, judged_by: node}
      - {eval_time: 40m, alertname: GpuledgerJobStuck}

  - name: low efficiency needs enough measured hours, and says if a grant was forgeable
    interval: 1h
    input_series:
      - {series: 'user:gpuledger_gpu_seconds:step1h{user="alice", state="busy"}', values: 3600x10}
      - {series: 'user:gpuledger_gpu_seconds:step1h{user="alice", state="idle"}', values: 25200x10}
      - {series: 'user:gpuledger_gpu_seconds:step1h{user="bob", state="busy"}', values: 14400x10}
      - {series: 'user:gpuledger_gpu_seconds:step1h{user="bob", state="idle"}', values: 14400x10}
      - {series: 'user:gpuledger_gpu_seconds:step1h{user="bob", state="unmeasured"}', values: 144000x10}
      - {series: 'user:gpuledger_gpu_seconds:step1h{user="carol", state="busy"}', values: 0x10}
      - {series: 'user:gpuledger_gpu_seconds:step1h{user="carol", state="idle"}', values: 28800x10}
      - {series: 'gpuledger_job_gpu_info{user="carol", source="environment"}', values: 1x1}
    alert_rule_test:
      - {eval_time: 4h, alertname: GpuledgerUserLowEfficiency}
      - eval_time: 8h
        alertname: GpuledgerUserLowEfficiency
        exp_alerts:
          - exp_labels: {category: waste, severity: info, user: alice}
          - exp_labels: {category: waste, severity: info, user: carol, source: environment}
