# For `promtool test rules`. tests/rules/test_alerts.py runs it against the rules without their annotations.
rule_files: [../alerting.rules.yml, ../recording.rules.yml]
tests:
  - name: work outside the scheduler, and on another job's GPU
    interval: 1m
    input_series:
      - {series: 'gpuledger_job_info{instance="n1", jobid="1", user="alice", scheduler="slurm"}', values: 1x20}
      - {series: 'gpuledger_job_gpu_info{instance="n1", jobid="1", user="alice"}', values: 1x20}
      - {series: 'gpuledger_job_info{instance="n1", jobid="pid-7", user="bob", scheduler="none"}', values: 1x20}
      - {series: 'gpuledger_job_gpu_info{instance="n1", jobid="pid-7", user="bob"}', values: 1x20}
      - {series: 'gpuledger_job_gpu_trespass_info{instance="n1", jobid="pid-7", user="bob", owner="alice"}', values: 1x20}
      - {series: 'gpuledger_job_info{instance="n1", jobid="pid-8", user="finished", scheduler="none"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuledgerWorkOutsideScheduler}
      - eval_time: 11m
        alertname: GpuledgerWorkOutsideScheduler
        exp_alerts:
          - exp_labels: {category: misuse, severity: warning, instance: n1, jobid: pid-7, user: bob}
      - {eval_time: 9m, alertname: GpuledgerTrespass}
      - eval_time: 11m
        alertname: GpuledgerTrespass
        exp_alerts:
          - exp_labels: {category: misuse, severity: warning, instance: n1, jobid: pid-7, user: bob, owner: alice}
