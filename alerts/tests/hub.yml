# For `promtool test rules`. tests/rules/test_alerts.py runs it against the rules without their annotations.
rule_files: [../alerting.rules.yml]
tests:
  - name: a site with no hub hears nothing of one, whatever its nodes do
    interval: 1m
    input_series:
      - {series: 'up{job="gpuledger", instance="n1:19400"}', values: 0x90}
      - {series: 'gpuledger_collector_success{instance="n2:19400", collector="store"}', values: 0x90}
    alert_rule_test:
      - {eval_time: 90m, alertname: GpuledgerHubDown}
      - {eval_time: 90m, alertname: GpuledgerHubDatabaseFailing}
      - {eval_time: 90m, alertname: GpuledgerHubChoresFailing}
      - {eval_time: 90m, alertname: GpuledgerHubTargetsWrong}
      - {eval_time: 90m, alertname: GpuledgerHubDiskFull}
      - {eval_time: 90m, alertname: GpuledgerHubPollFailing}
      - {eval_time: 90m, alertname: GpuledgerHubNodeBehind}

  - name: the hub is down, and is not taken for a node
    interval: 1m
    input_series:
      - {series: 'up{job="gpuledger-hub", instance="h"}', values: 1x5 0x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuledgerHubDown}
      - {eval_time: 12m, alertname: GpuledgerExporterDown}
      - eval_time: 12m
        alertname: GpuledgerHubDown
        exp_alerts:
          - exp_labels: {category: hub, severity: critical, job: gpuledger-hub, instance: h}

  - name: a failing database is one alert, and not one for the chores and each node too
    interval: 1m
    input_series:
      - {series: 'gpuledger_hub_working{instance="h", part="database"}', values: 0x70}
      - {series: 'gpuledger_hub_working{instance="h", part="maintenance"}', values: 0x70}
      - {series: 'gpuledger_hub_node_missing{instance="h", node="n1", target="n1:19400"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuledgerHubDatabaseFailing}
      - eval_time: 6m
        alertname: GpuledgerHubDatabaseFailing
        exp_alerts:
          - exp_labels: {category: hub, severity: critical, instance: h, part: database}
      - {eval_time: 70m, alertname: GpuledgerHubChoresFailing}
      - {eval_time: 70m, alertname: GpuledgerHubNodeBehind}

  - name: the chores and the targets fail
    interval: 1m
    input_series:
      - {series: 'gpuledger_hub_working{instance="h", part="database"}', values: 1x20}
      - {series: 'gpuledger_hub_working{instance="h", part="maintenance"}', values: 0x20}
      - {series: 'gpuledger_hub_working{instance="h", part="targets"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: GpuledgerHubDatabaseFailing}
      - {eval_time: 14m, alertname: GpuledgerHubChoresFailing}
      - eval_time: 16m
        alertname: GpuledgerHubChoresFailing
        exp_alerts:
          - exp_labels: {category: hub, severity: warning, instance: h, part: maintenance}
      - eval_time: 6m
        alertname: GpuledgerHubTargetsWrong
        exp_alerts:
          - exp_labels: {category: hub, severity: warning, instance: h, part: targets}

  - name: Slurm does not answer for an hour, and the books differ from it by more than one
    interval: 1m
    input_series:
      - {series: 'gpuledger_hub_working{instance="h", part="slurm"}', values: 0x70}
      - {series: 'gpuledger_hub_slurm_unexplained_seconds{instance="h", cluster="a", period="7d"}', values: 4000x70}
      - {series: 'gpuledger_hub_slurm_unexplained_seconds{instance="h", cluster="b", period="7d"}', values: 300x70}
      - {series: 'gpuledger_hub_slurm_unexplained_seconds{instance="h", cluster="b", period="30d"}', values: 4000x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: GpuledgerHubSlurmFailing}
      - {eval_time: 59m, alertname: GpuledgerHubDiffersFromSlurm}
      - eval_time: 61m
        alertname: GpuledgerHubSlurmFailing
        exp_alerts:
          - exp_labels: {category: hub, severity: warning, instance: h, part: slurm}
      - eval_time: 61m
        alertname: GpuledgerHubDiffersFromSlurm
        exp_alerts:
          - exp_labels: {category: hub, severity: info, cluster: a}

  - name: a disk is full only if both its share and its bytes are low
    interval: 1m
    input_series:
      - {series: 'gpuledger_hub_disk_free_bytes{instance="full"}', values: 4e9x10}
      - {series: 'gpuledger_hub_disk_size_bytes{instance="full"}', values: 50e9x10}
      - {series: 'gpuledger_hub_disk_free_bytes{instance="small"}', values: 4e9x10}
      - {series: 'gpuledger_hub_disk_size_bytes{instance="small"}', values: 8e9x10}
      - {series: 'gpuledger_hub_disk_free_bytes{instance="large"}', values: 400e9x10}
      - {series: 'gpuledger_hub_disk_size_bytes{instance="large"}', values: 8e12x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: GpuledgerHubDiskFull
        exp_alerts:
          - exp_labels: {category: hub, severity: warning, instance: full}

  - name: a failing poll is one alert from two hubs, and none for a node that is down
    interval: 1m
    input_series:
      - {series: 'gpuledger_hub_node_poll_failing{instance="h1", cluster="a", node="n1", target="n1:19400"}', values: 1x70}
      - {series: 'gpuledger_hub_node_poll_failing{instance="h2", cluster="a", node="n1", target="n1:19400"}', values: 1x70}
      - {series: 'gpuledger_hub_node_missing{instance="h1", cluster="a", node="n1", target="n1:19400"}', values: 1x70}
      - {series: 'up{job="gpuledger", cluster="a", instance="n1:19400"}', values: 1x70}
      - {series: 'gpuledger_hub_node_poll_failing{instance="h1", cluster="b", node="n1", target="n1:19400"}', values: 1x70}
      - {series: 'up{job="gpuledger", cluster="b", instance="n1:19400"}', values: 0x70}
      - {series: 'gpuledger_hub_node_poll_failing{instance="h1", node="renamed", target="10.0.0.2:19400"}', values: 1x70}
      - {series: 'up{job="gpuledger", instance="renamed"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuledgerHubPollFailing}
      - eval_time: 16m
        alertname: GpuledgerHubPollFailing
        exp_alerts:
          - exp_labels: {category: hub, severity: warning, cluster: a, node: n1, target: "n1:19400"}
      - {eval_time: 70m, alertname: GpuledgerHubNodeBehind}

  - name: a node that has left the targets is behind, and one that is down or cannot save has its own alert
    interval: 1m
    input_series:
      - {series: 'gpuledger_hub_node_missing{instance="h", node="left", target="left:19400"}', values: 1x70}
      - {series: 'gpuledger_hub_node_poll_failing{instance="h", node="left", target="left:19400"}', values: 0x70}
      - {series: 'gpuledger_hub_node_missing{instance="h", node="fresh", target="fresh:19400"}', values: 0x70}
      - {series: 'gpuledger_hub_node_missing{instance="h", node="down", target="down:19400"}', values: 1x70}
      - {series: 'up{job="gpuledger", instance="down:19400"}', values: 0x70}
      - {series: 'gpuledger_hub_node_missing{instance="h", node="full", target="full:19400"}', values: 1x70}
      - {series: 'gpuledger_collector_success{instance="full:19400", collector="store"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: GpuledgerHubNodeBehind}
      - eval_time: 61m
        alertname: GpuledgerHubNodeBehind
        exp_alerts:
          - exp_labels: {category: hub, severity: warning, node: left, target: "left:19400"}

  - name: nothing carries out the policy, it stays paused, and two hubs report one broken card
    interval: 1m
    input_series:
      - {series: 'gpuledger_hub_working{instance="h", part="enforce"}', values: 0x30}
      - {series: 'gpuledger_hub_working{instance="h", part="policy"}', values: 1x30}
      - {series: 'gpuledger_hub_policy_paused{instance="h"}', values: 0x5 1x1500}
      - {series: 'gpuledger_hub_card_reported{instance="h", node="n1", uuid="GPU-a"}', values: _x5 1x10}
      - {series: 'gpuledger_hub_card_reported{instance="g", node="n1", uuid="GPU-a"}', values: _x5 1x10}
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuledgerHubPolicyFailing}
      - eval_time: 16m
        alertname: GpuledgerHubPolicyFailing
        exp_alerts:
          - exp_labels: {category: hub, severity: warning, instance: h, part: enforce}
      - {eval_time: 24h, alertname: GpuledgerHubPolicyPaused}
      - eval_time: 24h10m
        alertname: GpuledgerHubPolicyPaused
        exp_alerts:
          - exp_labels: {category: hub, severity: info}
      - {eval_time: 3m, alertname: GpuledgerHubCardReported}
      - eval_time: 7m
        alertname: GpuledgerHubCardReported
        exp_alerts:
          - exp_labels: {category: hub, severity: critical, node: n1, uuid: GPU-a}
