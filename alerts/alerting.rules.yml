# Written by `gpuledger assets`. Change site.yml and run it again, rather than this file.
groups:
- name: gpuledger-waste
  interval: 1m
  rules:
  - alert: GpuledgerJobIdle
    expr: |
      gpuledger_job_gpu_info * ignoring (source) group_left ()
        floor((time() - (gpuledger_job_quiet_seconds >= 3600 and delta(gpuledger_job_quiet_seconds[5m]) > 0)) / 60) * 60
      unless on (cluster, jobid, user)
        (gpuledger_job_gpu_info unless ignoring (source) (gpuledger_job_quiet_seconds >= 3600 and delta(gpuledger_job_quiet_seconds[5m]) > 0))
    for: 0s
    labels:
      severity: warning
      category: waste
    annotations:
      summary: A job holds GPUs and uses none of them.
      description: 'Job {{ $labels.jobid }} of {{ $labels.user }} on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ if $labels.mig }} ({{ if match "^p" $labels.mig }}partition{{ else }}MIG instance{{ end }} {{ $labels.mig }}){{ end }}: no work since {{ $value | humanizeTimestamp }}.'
      advice: 'If the work is done, end the job (in Slurm, with scancel) so that others can have the GPUs. If it should be computing, check its output: it may be waiting, or running on the CPU.'
      command: gpuledger job {{ reReplaceAll `[^\w.:@/+-]` `\$0` $labels.jobid }}
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerjobidle
  - alert: GpuledgerJobPartlyIdle
    expr: |
      gpuledger_job_gpu_info * ignoring (source) group_left ()
        floor((time() - (gpuledger_job_quiet_seconds >= 7200 and delta(gpuledger_job_quiet_seconds[5m]) > 0)) / 60) * 60
      and on (cluster, jobid, user) increase(gpuledger_job_gpu_seconds_total{state="busy"}[15m]) > 0
    for: 0s
    labels:
      severity: warning
      category: waste
    annotations:
      summary: A job uses only some of its GPUs.
      description: 'Job {{ $labels.jobid }} of {{ $labels.user }} on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ if $labels.mig }} ({{ if match "^p" $labels.mig }}partition{{ else }}MIG instance{{ end }} {{ $labels.mig }}){{ end }}: no work since {{ $value | humanizeTimestamp }}.'
      advice: 'Ask for fewer GPUs next time, or start one process for each: most programs use only the first.'
      command: gpuledger job {{ reReplaceAll `[^\w.:@/+-]` `\$0` $labels.jobid }}
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerjobpartlyidle
  - alert: GpuledgerJobStuck
    expr: |
      gpuledger_job_gpu_info * ignoring (source) group_left ()
        (gpuledger_job_stuck_for_seconds unless delta(gpuledger_job_stuck_for_seconds[5m]) == 0)
    for: 0s
    labels:
      severity: warning
      category: waste
      judged_by: node
    annotations:
      summary: A job looks busy, but draws little power and moves no memory.
      description: 'Job {{ $labels.jobid }} of {{ $labels.user }} on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ if $labels.mig }} ({{ if match "^p" $labels.mig }}partition{{ else }}MIG instance{{ end }} {{ $labels.mig }}){{ end }}: always in a kernel, with little power and no memory traffic.'
      advice: A collective that waits for a dead rank looks like this. If the job's output has stopped, end it.
      command: gpuledger job {{ reReplaceAll `[^\w.:@/+-]` `\$0` $labels.jobid }}
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerjobstuck
  - alert: GpuledgerJobStuck
    expr: |
      gpuledger_job_gpu_info * on (cluster, instance, uuid) group_left () (
        gpuledger_gpu_power_watts / (gpuledger_gpu_power_limit_watts > 0) < 0.35
      )
      and ignoring (source, state) rate(gpuledger_job_gpu_seconds_total{state="busy"}[5m]) > 0.95
      and ignoring (source) rate(gpuledger_job_memory_active_seconds_total[5m]) < 0.02
      unless ignoring (source) changes(gpuledger_job_other_work_timestamp_seconds[5m]) > 0
      unless on (cluster, instance) gpuledger_build_info{version!~"0[.][0-2][.].*"}
    for: 1800s
    labels:
      severity: warning
      category: waste
    annotations:
      summary: A job looks busy, but draws little power and moves no memory.
      description: 'Job {{ $labels.jobid }} of {{ $labels.user }} on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ if $labels.mig }} ({{ if match "^p" $labels.mig }}partition{{ else }}MIG instance{{ end }} {{ $labels.mig }}){{ end }}: always in a kernel, at {{ $value | humanizePercentage }} of the power limit.'
      advice: A collective that waits for a dead rank looks like this. If the job's output has stopped, end it.
      command: gpuledger job {{ reReplaceAll `[^\w.:@/+-]` `\$0` $labels.jobid }}
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerjobstuck
  - alert: GpuledgerUserLowEfficiency
    expr: |
      (max_over_time(user:gpuledger_environment_grants:count[7d]) > bool 0) * on (cluster, user) group_left () (
        (clamp_min(sum by (cluster, user) (sum_over_time(user:gpuledger_gpu_seconds:step1h{state=~"busy"}[7d])) - sum by (cluster, user) (sum_over_time(user:gpuledger_stuck_seconds:step1h{}[7d])), 0) or sum by (cluster, user) (sum_over_time(user:gpuledger_gpu_seconds:step1h{state=~"busy"}[7d]))) / (sum by (cluster, user) (sum_over_time(user:gpuledger_gpu_seconds:step1h{state=~"busy|idle"}[7d])) > 50 * 3600)
        < 0.25
      )
      or on (cluster, user) (
        (clamp_min(sum by (cluster, user) (sum_over_time(user:gpuledger_gpu_seconds:step1h{state=~"busy"}[7d])) - sum by (cluster, user) (sum_over_time(user:gpuledger_stuck_seconds:step1h{}[7d])), 0) or sum by (cluster, user) (sum_over_time(user:gpuledger_gpu_seconds:step1h{state=~"busy"}[7d]))) / (sum by (cluster, user) (sum_over_time(user:gpuledger_gpu_seconds:step1h{state=~"busy|idle"}[7d])) > 50 * 3600)
        < 0.25
      )
    for: 0s
    labels:
      severity: info
      category: waste
    annotations:
      summary: A user's GPUs were mostly idle or stuck over the last week.
      description: The GPUs of {{ $labels.user }} worked for {{ $value | humanizePercentage }} of the last 7 days' hours.
      advice: See which jobs held the idle and stuck hours. They may need fewer GPUs, faster input, or an earlier end.
      command: gpuledger report --by job --user {{ reReplaceAll `[^\w.:@/+-]` `\$0` $labels.user }} --since 7d
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgeruserlowefficiency
- name: gpuledger-misuse
  interval: 1m
  rules:
  - alert: GpuledgerWorkOutsideScheduler
    expr: |
      gpuledger_job_gpu_info
      and on (cluster, instance, jobid, user) gpuledger_job_info{scheduler="none"}
    for: 600s
    labels:
      severity: warning
      category: misuse
    annotations:
      summary: A GPU is used outside the scheduler.
      description: '{{ $labels.user }} works on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ if $labels.mig }} ({{ if match "^p" $labels.mig }}partition{{ else }}MIG instance{{ end }} {{ $labels.mig }}){{ end }} with no job ({{ $labels.jobid }}).'
      advice: Find the process and talk to its user. If the node has no scheduler, list it in unscheduled_nodes.
      command: '{{ if printf `gpuledger_gpu_info{vendor="amd", instance=%q, uuid=~%q}` $labels.instance (or $labels.uuid ".*") | query }}ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} amd-smi process{{ else }}ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} nvidia-smi -i {{ $labels.gpu }}{{ end }}'
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerworkoutsidescheduler
  - alert: GpuledgerTrespass
    expr: |
      gpuledger_job_gpu_trespass_info
    for: 600s
    labels:
      severity: warning
      category: misuse
    annotations:
      summary: A GPU that was granted to one job is used by another.
      description: Job {{ $labels.jobid }} of {{ $labels.user }} works on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ if $labels.mig }} ({{ if match "^p" $labels.mig }}partition{{ else }}MIG instance{{ end }} {{ $labels.mig }}){{ end }}, granted to job {{ $labels.owner_jobid }} of {{ $labels.owner }}.
      advice: Check that the scheduler confines jobs to their devices, and that logins are adopted into jobs.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} sudo gpuledger doctor
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgertrespass
- name: gpuledger-health
  interval: 1m
  rules:
  - alert: GpuledgerExporterDown
    expr: up{job="gpuledger"} == 0
    for: 300s
    labels:
      severity: critical
      category: health
    annotations:
      summary: A node's exporter does not answer.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }} cannot be scraped.'
      advice: The node is down, or the service is. If only the network failed, the books are kept meanwhile. The trends lose a silence of over an hour, and `gpuledger backfill` puts it back.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} systemctl status gpuledger
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerexporterdown
  - alert: GpuledgerDriverFailing
    expr: |
      gpuledger_collector_success{collector="devices"} == 0
      unless on (cluster, instance) gpuledger_gpu_up == 1
      unless on (cluster, instance) gpuledger_driver_released == 1
    for: 300s
    labels:
      severity: critical
      category: health
    annotations:
      summary: No GPU of a node can be read.
      description: The driver on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} is missing, mismatched or hung.
      advice: The doctor names the cause. After a driver upgrade, reload the kernel module or reboot.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} sudo gpuledger doctor
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerdriverfailing
  - alert: GpuledgerDriverLeftReleased
    expr: gpuledger_driver_released == 1
    for: 14400s
    labels:
      severity: warning
      category: health
    annotations:
      summary: A node has been released for hours.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }} is not measured, because `gpuledger release` is still in force.'
      advice: Resume once the reset or upgrade is done.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} sudo gpuledger resume
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerdriverleftreleased
  - alert: GpuledgerCollectorFailing
    expr: gpuledger_collector_success{collector!="devices"} == 0
    for: 300s
    labels:
      severity: warning
      category: health
    annotations:
      summary: A node's jobs cannot be read, or its ledger cannot be saved.
      description: The {{ $labels.collector }} step fails on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }}.
      advice: Look for a full disk, a stuck mount or a stuck directory service.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} journalctl -u gpuledger -n 20
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgercollectorfailing
  - alert: GpuledgerGpuMissing
    expr: max_over_time(instance:gpuledger_gpus:count[6h]) - count without (gpu, uuid) (gpuledger_gpu_up) > 0
    for: 300s
    labels:
      severity: critical
      category: health
    annotations:
      summary: A node has fewer GPUs than it had.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }} has {{ $value }} fewer than in the last 6 hours.'
      advice: A card did not come back from a reboot. If the bus does not list it, have it reseated or replaced.
      command: '{{ if printf `gpuledger_gpu_info{vendor="amd", instance=%q, uuid=~%q}` $labels.instance (or $labels.uuid ".*") | query }}ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} lspci -d 1002:{{ else }}ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} lspci -d 10de:{{ end }}'
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgergpumissing
  - alert: GpuledgerGpuLost
    expr: gpuledger_gpu_up == 0 and on (cluster, instance) gpuledger_gpu_up == 1
    for: 300s
    labels:
      severity: critical
      category: health
      remedy: reboot
    annotations:
      summary: A GPU cannot be read, while others on its node can.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.uuid }} ({{ . }}){{ end }} does not answer. In the last 10 min it was held by {{ range $n, $job := printf `count by (jobid, user) (last_over_time(gpuledger_job_gpu_info{instance=%q, uuid=%q}[600s]))` $labels.instance $labels.uuid | query | sortByLabel "jobid" }}{{ if $n }}, {{ end }}job {{ $job.Labels.jobid }} of {{ $job.Labels.user }}{{ else }}no job{{ end }}.'
      advice: Drain the node and reboot it. A card that keeps falling off the bus needs repair.
      command: '{{ if printf `gpuledger_gpu_info{vendor="amd", instance=%q, uuid=~%q}` $labels.instance (or $labels.uuid ".*") | query }}ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} sudo journalctl -k -g amdgpu{{ else }}ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} sudo journalctl -k -g NVRM{{ end }}'
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgergpulost
  - alert: GpuledgerHardwareXid
    expr: gpuledger_gpu_xid_last_timestamp_seconds{xid=~"79"} > time() - 3600
    for: 0s
    labels:
      severity: critical
      category: health
      remedy: reboot
    annotations:
      summary: The driver reported a hardware fault that needs a reboot.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.uuid }} ({{ . }}){{ end }}: Xid {{ $labels.xid }} ({{ if eq $labels.xid "79" }}fell off the bus{{ end }}) at {{ $value | humanizeTimestamp }}. It hit {{ range $n, $job := printf `count by (jobid, user) (last_over_time(gpuledger_job_xid_errors_total{instance=%q, uuid=%q, xid=~"79"}[3600s]))` $labels.instance $labels.uuid | query | sortByLabel "jobid" }}{{ if $n }}, {{ end }}job {{ $job.Labels.jobid }} of {{ $job.Labels.user }}{{ else }}no job{{ end }}.'
      advice: Drain the node and reboot it. A card that keeps falling off the bus needs repair.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} sudo journalctl -k -g Xid
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhardwarexid
  - alert: GpuledgerHardwareXid
    expr: gpuledger_gpu_xid_last_timestamp_seconds{xid=~"48|62|64|74|95|119|120|140|143|144|149"} > time() - 3600
    for: 0s
    labels:
      severity: critical
      category: health
      remedy: reset
    annotations:
      summary: The driver reported a hardware fault that needs a reset.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.uuid }} ({{ . }}){{ end }}: Xid {{ $labels.xid }} ({{ if eq $labels.xid "48" }}double-bit memory error{{ end }}{{ if eq $labels.xid "62" }}controller halt{{ end }}{{ if eq $labels.xid "64" }}row remapping failed{{ end }}{{ if eq $labels.xid "74" }}NVLink error{{ end }}{{ if eq $labels.xid "95" }}uncontained memory error{{ end }}{{ if eq $labels.xid "119" }}GSP timeout{{ end }}{{ if eq $labels.xid "120" }}GSP error{{ end }}{{ if eq $labels.xid "140" }}unrecovered memory error{{ end }}{{ if eq $labels.xid "143" }}initialisation error{{ end }}{{ if eq $labels.xid "144" }}NVLink error{{ end }}{{ if eq $labels.xid "149" }}NVLink error{{ end }}) at {{ $value | humanizeTimestamp }}. It hit {{ range $n, $job := printf `count by (jobid, user) (last_over_time(gpuledger_job_xid_errors_total{instance=%q, uuid=%q, xid=~"48|62|64|74|95|119|120|140|143|144|149"}[3600s]))` $labels.instance $labels.uuid
        | query | sortByLabel "jobid" }}{{ if $n }}, {{ end }}job {{ $job.Labels.jobid }} of {{ $job.Labels.user }}{{ else }}no job{{ end }}.'
      advice: Drain the node, run `gpuledger release --wait`, reset the GPU with `nvidia-smi -r`, and run `gpuledger resume`.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} sudo journalctl -k -g Xid
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhardwarexid
  - alert: GpuledgerUncorrectableEcc
    expr: gpuledger_gpu_ecc_errors_since_reset{kind="uncorrected"} > 0 unless on (cluster, instance, uuid) gpuledger_gpu_info{vendor="amd"}
    for: 0s
    labels:
      severity: critical
      category: health
      remedy: reset
    annotations:
      summary: A GPU's memory had an uncorrectable error.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.uuid }} ({{ . }}){{ end }}: {{ $value }} since its last reset. In the last 10 min it was held by {{ range $n, $job := printf `count by (jobid, user) (last_over_time(gpuledger_job_gpu_info{instance=%q, uuid=%q}[600s]))` $labels.instance $labels.uuid | query | sortByLabel "jobid" }}{{ if $n }}, {{ end }}job {{ $job.Labels.jobid }} of {{ $job.Labels.user }}{{ else }}no job{{ end }}.'
      advice: Results may be wrong. Drain the node, run `gpuledger release --wait`, reset the GPU with `nvidia-smi -r`, and run `gpuledger resume`.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} nvidia-smi -q -d ECC -i {{ $labels.gpu }}
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgeruncorrectableecc
  - alert: GpuledgerUncorrectableEcc
    expr: gpuledger_gpu_ecc_errors_since_reset{kind="uncorrected"} > 0 and on (cluster, instance, uuid) gpuledger_gpu_info{vendor="amd"}
    for: 0s
    labels:
      severity: critical
      category: health
      remedy: reboot
    annotations:
      summary: An AMD GPU had an uncorrectable error.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.uuid }} ({{ . }}){{ end }}: {{ $value }} since its driver was loaded. In the last 10 min it was held by {{ range $n, $job := printf `count by (jobid, user) (last_over_time(gpuledger_job_gpu_info{instance=%q, uuid=%q}[600s]))` $labels.instance $labels.uuid | query | sortByLabel "jobid" }}{{ if $n }}, {{ end }}job {{ $job.Labels.jobid }} of {{ $job.Labels.user }}{{ else }}no job{{ end }}.'
      advice: Results may be wrong. Drain the node and reboot it. The count outlasts a reset of the GPU.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} sudo amd-smi metric --ecc-blocks
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgeruncorrectableecc
  - alert: GpuledgerRowRemapPending
    expr: gpuledger_gpu_row_remap_pending == 1 or gpuledger_gpu_page_retirement_pending == 1
    for: 0s
    labels:
      severity: warning
      category: health
      remedy: reset
    annotations:
      summary: Bad memory waits for a reset to be taken out of use.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.uuid }} ({{ . }}){{ end }} has a row or page waiting.'
      advice: Drain the node, run `gpuledger release --wait`, reset the GPU with `nvidia-smi -r`, and run `gpuledger resume`.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} nvidia-smi -q -d ROW_REMAPPER,PAGE_RETIREMENT -i {{ $labels.gpu }}
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerrowremappending
  - alert: GpuledgerRowRemapFailed
    expr: gpuledger_gpu_row_remap_failed == 1
    for: 0s
    labels:
      severity: critical
      category: health
    annotations:
      summary: Bad memory could not be replaced.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.uuid }} ({{ . }}){{ end }} failed to remap a row.'
      advice: 'Drain the node, and send the vendor a bug report: the card needs replacing.'
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} sudo nvidia-bug-report.sh
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerrowremapfailed
  - alert: GpuledgerRecoveryNeeded
    expr: gpuledger_gpu_recovery_action == 2 or gpuledger_gpu_recovery_action == 7
    for: 0s
    labels:
      severity: critical
      category: health
      remedy: reboot
    annotations:
      summary: The driver asks for a reboot.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.uuid }} ({{ . }}){{ end }}: action {{ $value }}{{ if eq $value 0.0 }}: none{{ end }}{{ if eq $value 1.0 }}: reset the GPU{{ end }}{{ if eq $value 2.0 }}: reboot the node{{ end }}{{ if eq $value 3.0 }}: drain peer traffic{{ end }}{{ if eq $value 4.0 }}: drain and reset{{ end }}{{ if eq $value 5.0 }}: recover the IMEX domain{{ end }}{{ if eq $value 6.0 }}: reset the GPU''s bus{{ end }}{{ if eq $value 7.0 }}: reboot the system{{ end }}. In the last 10 min it was held by {{ range $n, $job := printf `count by (jobid, user) (last_over_time(gpuledger_job_gpu_info{instance=%q, uuid=%q}[600s]))` $labels.instance $labels.uuid | query | sortByLabel "jobid" }}{{ if $n }}, {{ end }}job {{ $job.Labels.jobid }} of {{ $job.Labels.user }}{{ else }}no job{{ end }}.'
      advice: Drain the node and reboot it.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} nvidia-smi -q -i {{ $labels.gpu }}
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerrecoveryneeded
  - alert: GpuledgerRecoveryNeeded
    expr: gpuledger_gpu_recovery_action > 0 != 2 != 7
    for: 0s
    labels:
      severity: critical
      category: health
      remedy: reset
    annotations:
      summary: The driver asks for a reset or a drain.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.uuid }} ({{ . }}){{ end }}: action {{ $value }}{{ if eq $value 0.0 }}: none{{ end }}{{ if eq $value 1.0 }}: reset the GPU{{ end }}{{ if eq $value 2.0 }}: reboot the node{{ end }}{{ if eq $value 3.0 }}: drain peer traffic{{ end }}{{ if eq $value 4.0 }}: drain and reset{{ end }}{{ if eq $value 5.0 }}: recover the IMEX domain{{ end }}{{ if eq $value 6.0 }}: reset the GPU''s bus{{ end }}{{ if eq $value 7.0 }}: reboot the system{{ end }}. In the last 10 min it was held by {{ range $n, $job := printf `count by (jobid, user) (last_over_time(gpuledger_job_gpu_info{instance=%q, uuid=%q}[600s]))` $labels.instance $labels.uuid | query | sortByLabel "jobid" }}{{ if $n }}, {{ end }}job {{ $job.Labels.jobid }} of {{ $job.Labels.user }}{{ else }}no job{{ end }}.'
      advice: Drain the node, run `gpuledger release --wait`, reset the GPU with `nvidia-smi -r`, and run `gpuledger resume`.
      command: ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} nvidia-smi -q -i {{ $labels.gpu }}
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerrecoveryneeded
  - alert: GpuledgerThrottled
    expr: rate(gpuledger_gpu_throttled_seconds_total{reason!="power_cap"}[10m]) > 0.1
    for: 300s
    labels:
      severity: warning
      category: health
    annotations:
      summary: A GPU is slowed by heat or by the power brake.
      description: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}, GPU {{ $labels.gpu }}{{ with $labels.uuid }} ({{ . }}){{ end }}: {{ $labels.reason }} for {{ $value | humanizePercentage }} of the time.'
      advice: For heat, check the airflow and the fans. For the power brake, check the power supplies.
      command: '{{ if printf `gpuledger_gpu_info{vendor="amd", instance=%q, uuid=~%q}` $labels.instance (or $labels.uuid ".*") | query }}ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} amd-smi metric --temperature --power{{ else }}ssh {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} nvidia-smi -q -d PERFORMANCE,TEMPERATURE -i {{ $labels.gpu }}{{ end }}'
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerthrottled
- name: gpuledger-hub
  interval: 1m
  rules:
  - alert: GpuledgerHubDown
    expr: up{job="gpuledger-hub"} == 0
    for: 300s
    labels:
      severity: critical
      category: hub
    annotations:
      summary: The hub does not answer.
      description: The hub on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} cannot be scraped.
      advice: Commands that use the hub fail. The nodes keep their books, and the hub fetches them when it is back.
      command: systemctl status gpuledger-hub
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubdown
  - alert: GpuledgerHubDatabaseFailing
    expr: gpuledger_hub_working{part="database"} == 0
    for: 300s
    labels:
      severity: critical
      category: hub
    annotations:
      summary: The hub cannot use its database.
      description: The hub on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} cannot store or read its record.
      advice: Look for a full disk, or a PostgreSQL that is down. The hub catches up by itself afterwards.
      command: journalctl -u gpuledger-hub -n 20
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubdatabasefailing
  - alert: GpuledgerHubChoresFailing
    expr: |
      gpuledger_hub_working{part=~"maintenance|figures|bills"} == 0
      unless on (instance) gpuledger_hub_working{part="database"} == 0
    for: 900s
    labels:
      severity: warning
      category: hub
    annotations:
      summary: The hub's chores fail.
      description: The hub on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} cannot merge old spans, sum up jobs, erase old names or copy a closed month.
      advice: Until this is mended, the database grows faster, and names outlast `personal_data_retention`.
      command: journalctl -u gpuledger-hub -n 20
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubchoresfailing
  - alert: GpuledgerHubSlurmFailing
    expr: |
      gpuledger_hub_working{part="slurm"} == 0
      unless on (instance) gpuledger_hub_working{part="database"} == 0
    for: 3600s
    labels:
      severity: warning
      category: hub
    annotations:
      summary: The hub cannot read Slurm's records.
      description: The hub on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} gets no answer from Slurm's commands.
      advice: The log names the cause. The hub catches up by itself afterwards. If it is not to read Slurm, give it `--no-slurm`.
      command: journalctl -u gpuledger-hub -n 20
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubslurmfailing
  - alert: GpuledgerHubDiffersFromSlurm
    expr: max by (cluster) (gpuledger_hub_slurm_unexplained_seconds{period="7d"}) / 3600 > 1
    for: 3600s
    labels:
      severity: info
      category: hub
    annotations:
      summary: The books and Slurm's records differ, for no known cause.
      description: The last week's jobs in the cluster '{{ $labels.cluster }}' differ by {{ $value | humanize }} GPU-hours.
      advice: A bill may be wrong by that much. Look for a node whose daemon was down, or that is not a target.
      command: gpuledger report --reconcile --since 7d
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubdiffersfromslurm
  - alert: GpuledgerHubPolicyFailing
    expr: |
      gpuledger_hub_working{part=~"policy|enforce"} == 0
      unless on (instance) gpuledger_hub_working{part="database"} == 0
    for: 900s
    labels:
      severity: warning
      category: hub
    annotations:
      summary: The hub cannot send its mail, or nothing carries out the policy.
      description: The hub on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} reports that its part `{{ $labels.part }}` fails.
      advice: For `policy`, look at the mail server and the webhook. For `enforce`, see that gpuledger-enforce runs and is an Operator in Slurm. Meanwhile no job is cancelled without its warnings.
      command: journalctl -u gpuledger-hub -u gpuledger-enforce -n 20
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubpolicyfailing
  - alert: GpuledgerHubPolicyPaused
    expr: max(gpuledger_hub_policy_paused) == 1
    for: 86400s
    labels:
      severity: info
      category: hub
    annotations:
      summary: The policy on idle jobs has been paused for a day.
      description: Nobody is warned, and no job is cancelled.
      advice: The command says why. When that is dealt with, run `gpuledger policy resume`.
      command: gpuledger policy status
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubpolicypaused
  - alert: GpuledgerHubCardReported
    expr: max by (cluster, node, uuid) (gpuledger_hub_card_reported) == 1
    for: 0s
    labels:
      severity: critical
      category: hub
    annotations:
      summary: A GPU is broken, and the hub has mailed the admins about it.
      description: '{{ $labels.node }} has a fault on {{ $labels.uuid }}.'
      advice: The hub's mail has the jobs that were hit, and the commands. This alert goes to the webhook alone, and holds back the card's other alerts.
      command: gpuledger policy log --since 1d
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubcardreported
  - alert: GpuledgerHubTargetsWrong
    expr: gpuledger_hub_working{part="targets"} == 0
    for: 300s
    labels:
      severity: warning
      category: hub
    annotations:
      summary: The hub's file of targets is wrong or cannot be read.
      description: The hub on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} keeps the list that it had.
      advice: Mend the file, which the log names. Until then the hub misses new nodes, and would not start again.
      command: journalctl -u gpuledger-hub -n 20
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubtargetswrong
  - alert: GpuledgerHubDiskFull
    expr: |
      gpuledger_hub_disk_free_bytes < 20 * 2^30
      and gpuledger_hub_disk_free_bytes / gpuledger_hub_disk_size_bytes < 0.1
    for: 300s
    labels:
      severity: warning
      category: hub
    annotations:
      summary: The hub's disk is nearly full.
      description: The hub on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }} has {{ $value | humanize1024 }}B left.
      advice: Under a tenth of the disk is free, and under 20 GiB. Make room before the hub has to stop storing.
      command: df -h /var/lib/gpuledger-hub
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubdiskfull
  - alert: GpuledgerHubPollFailing
    expr: |
      max by (cluster, node, target) (gpuledger_hub_node_poll_failing == 1)
      unless on (cluster, target) label_replace(up{job="gpuledger"} == 0, "target", "$1", "instance", "(.+)")
      unless on (cluster, node) label_replace(up{job="gpuledger"} == 0, "node", "$1", "instance", "(.+)")
    for: 900s
    labels:
      severity: warning
      category: hub
    annotations:
      summary: The hub cannot read a node that is not known to be down.
      description: '{{ $labels.node }}, the target {{ $labels.target }}, gives the hub no records.'
      advice: The list names the cause. Look for a wrong token, an expired certificate, a firewall or an old release.
      command: sudo gpuledger hub nodes
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubpollfailing
  - alert: GpuledgerHubNodeBehind
    expr: |
      max by (cluster, node, target) (gpuledger_hub_node_missing == 1 unless gpuledger_hub_node_poll_failing == 1)
      unless on (cluster, target) label_replace(up{job="gpuledger"} == 0 or gpuledger_collector_success{collector="store"} == 0, "target", "$1", "instance", "(.+)")
      unless on (cluster, node) label_replace(up{job="gpuledger"} == 0 or gpuledger_collector_success{collector="store"} == 0, "node", "$1", "instance", "(.+)")
      unless on () gpuledger_hub_working{part="database"} == 0
    for: 3600s
    labels:
      severity: warning
      category: hub
    annotations:
      summary: The hub lacks a node's records.
      description: '{{ $labels.node }}, the target {{ $labels.target }}, is behind or absent, though no poll of it fails.'
      advice: The list names the cause. If the node is gone for good, run `gpuledger hub retire` with its name.
      command: sudo gpuledger hub nodes
      runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md#gpuledgerhubnodebehind
