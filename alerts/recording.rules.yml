# Written by `gpuledger assets`. Change site.yml and run it again, rather than this file.
groups:
- name: gpuledger-user-time
  interval: 1m
  rules:
  - record: user:gpuledger_gpu_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_gpu_seconds_total{user!~".*[16bglqv27chmrw38dinsx49ejoty]"}[2m] offset 30s) - last_over_time(gpuledger_user_gpu_seconds_total{user!~".*[16bglqv27chmrw38dinsx49ejoty]"}[1h] offset 90s), 0)
          unless ignoring (state) last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[16bglqv27chmrw38dinsx49ejoty]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[16bglqv27chmrw38dinsx49ejoty]"}[1h] offset 90s)
        or
        last_over_time(gpuledger_user_gpu_seconds_total{user!~".*[16bglqv27chmrw38dinsx49ejoty]"}[2m] offset 30s)
          and ignoring (state) last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[16bglqv27chmrw38dinsx49ejoty]"}[2m] offset 30s) > time() - 3600
      )
- name: gpuledger-user-time-1
  interval: 1m
  rules:
  - record: user:gpuledger_gpu_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[16bglqv]"}[2m] offset 30s) - last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[16bglqv]"}[1h] offset 90s), 0)
          unless ignoring (state) last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[16bglqv]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[16bglqv]"}[1h] offset 90s)
        or
        last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[16bglqv]"}[2m] offset 30s)
          and ignoring (state) last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[16bglqv]"}[2m] offset 30s) > time() - 3600
      )
    labels:
      part_1: ''
- name: gpuledger-user-time-2
  interval: 1m
  rules:
  - record: user:gpuledger_gpu_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[27chmrw]"}[2m] offset 30s) - last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[27chmrw]"}[1h] offset 90s), 0)
          unless ignoring (state) last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[27chmrw]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[27chmrw]"}[1h] offset 90s)
        or
        last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[27chmrw]"}[2m] offset 30s)
          and ignoring (state) last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[27chmrw]"}[2m] offset 30s) > time() - 3600
      )
    labels:
      part_2: ''
- name: gpuledger-user-time-3
  interval: 1m
  rules:
  - record: user:gpuledger_gpu_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[38dinsx]"}[2m] offset 30s) - last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[38dinsx]"}[1h] offset 90s), 0)
          unless ignoring (state) last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[38dinsx]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[38dinsx]"}[1h] offset 90s)
        or
        last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[38dinsx]"}[2m] offset 30s)
          and ignoring (state) last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[38dinsx]"}[2m] offset 30s) > time() - 3600
      )
    labels:
      part_3: ''
- name: gpuledger-user-time-4
  interval: 1m
  rules:
  - record: user:gpuledger_gpu_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[49ejoty]"}[2m] offset 30s) - last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[49ejoty]"}[1h] offset 90s), 0)
          unless ignoring (state) last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[49ejoty]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[49ejoty]"}[1h] offset 90s)
        or
        last_over_time(gpuledger_user_gpu_seconds_total{user=~".*[49ejoty]"}[2m] offset 30s)
          and ignoring (state) last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[49ejoty]"}[2m] offset 30s) > time() - 3600
      )
    labels:
      part_4: ''
- name: gpuledger-user-dormancy
  interval: 1m
  rules:
  - record: user:gpuledger_dormant_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_dormant_seconds_total{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) - (
          last_over_time(gpuledger_user_dormant_seconds_total{user!~".*[147adgjmpsvy258behknqtwz]"}[1h] offset 90s)
            unless last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[147adgjmpsvy258behknqtwz]"}[1h] offset 90s)
          or 0 * (last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) > time() - 3600)
        ), 0)
      )
- name: gpuledger-user-dormancy-1
  interval: 1m
  rules:
  - record: user:gpuledger_dormant_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_dormant_seconds_total{user=~".*[147adgjmpsvy]"}[2m] offset 30s) - (
          last_over_time(gpuledger_user_dormant_seconds_total{user=~".*[147adgjmpsvy]"}[1h] offset 90s)
            unless last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[147adgjmpsvy]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[147adgjmpsvy]"}[1h] offset 90s)
          or 0 * (last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[147adgjmpsvy]"}[2m] offset 30s) > time() - 3600)
        ), 0)
      )
    labels:
      part_1: ''
- name: gpuledger-user-dormancy-2
  interval: 1m
  rules:
  - record: user:gpuledger_dormant_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_dormant_seconds_total{user=~".*[258behknqtwz]"}[2m] offset 30s) - (
          last_over_time(gpuledger_user_dormant_seconds_total{user=~".*[258behknqtwz]"}[1h] offset 90s)
            unless last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[258behknqtwz]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[258behknqtwz]"}[1h] offset 90s)
          or 0 * (last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[258behknqtwz]"}[2m] offset 30s) > time() - 3600)
        ), 0)
      )
    labels:
      part_2: ''
- name: gpuledger-user-energy
  interval: 1m
  rules:
  - record: user:gpuledger_energy_joules:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_energy_joules_total{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) - (
          last_over_time(gpuledger_user_energy_joules_total{user!~".*[147adgjmpsvy258behknqtwz]"}[1h] offset 90s)
            unless last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[147adgjmpsvy258behknqtwz]"}[1h] offset 90s)
          or 0 * (last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) > time() - 3600)
        ), 0)
      )
- name: gpuledger-user-energy-1
  interval: 1m
  rules:
  - record: user:gpuledger_energy_joules:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_energy_joules_total{user=~".*[147adgjmpsvy]"}[2m] offset 30s) - (
          last_over_time(gpuledger_user_energy_joules_total{user=~".*[147adgjmpsvy]"}[1h] offset 90s)
            unless last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[147adgjmpsvy]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[147adgjmpsvy]"}[1h] offset 90s)
          or 0 * (last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[147adgjmpsvy]"}[2m] offset 30s) > time() - 3600)
        ), 0)
      )
    labels:
      part_1: ''
- name: gpuledger-user-energy-2
  interval: 1m
  rules:
  - record: user:gpuledger_energy_joules:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        clamp_min(last_over_time(gpuledger_user_energy_joules_total{user=~".*[258behknqtwz]"}[2m] offset 30s) - (
          last_over_time(gpuledger_user_energy_joules_total{user=~".*[258behknqtwz]"}[1h] offset 90s)
            unless last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[258behknqtwz]"}[2m] offset 30s) != last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[258behknqtwz]"}[1h] offset 90s)
          or 0 * (last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[258behknqtwz]"}[2m] offset 30s) > time() - 3600)
        ), 0)
      )
    labels:
      part_2: ''
- name: gpuledger-user-stuck
  interval: 1m
  rules:
  - record: user:gpuledger_stuck_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        (last_over_time(gpuledger_user_stuck_seconds_total{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) - last_over_time(gpuledger_user_stuck_seconds_total{user!~".*[147adgjmpsvy258behknqtwz]"}[1h] offset 90s) >= 0
          or last_over_time(gpuledger_user_stuck_seconds_total{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) unless last_over_time(gpuledger_user_stuck_seconds_total{user!~".*[147adgjmpsvy258behknqtwz]"}[1h] offset 90s))
          and last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) == last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[147adgjmpsvy258behknqtwz]"}[1h] offset 90s)
        or
        (last_over_time(gpuledger_user_stuck_seconds_total{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s)
          unless last_over_time(gpuledger_user_stuck_seconds_total{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) >= last_over_time(gpuledger_user_stuck_seconds_total{user!~".*[147adgjmpsvy258behknqtwz]"}[1h] offset 90s))
          and last_over_time(gpuledger_user_first_seen_timestamp_seconds{user!~".*[147adgjmpsvy258behknqtwz]"}[2m] offset 30s) > time() - 3600
      )
- name: gpuledger-user-stuck-1
  interval: 1m
  rules:
  - record: user:gpuledger_stuck_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        (last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[147adgjmpsvy]"}[2m] offset 30s) - last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[147adgjmpsvy]"}[1h] offset 90s) >= 0
          or last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[147adgjmpsvy]"}[2m] offset 30s) unless last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[147adgjmpsvy]"}[1h] offset 90s))
          and last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[147adgjmpsvy]"}[2m] offset 30s) == last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[147adgjmpsvy]"}[1h] offset 90s)
        or
        (last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[147adgjmpsvy]"}[2m] offset 30s)
          unless last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[147adgjmpsvy]"}[2m] offset 30s) >= last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[147adgjmpsvy]"}[1h] offset 90s))
          and last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[147adgjmpsvy]"}[2m] offset 30s) > time() - 3600
      )
    labels:
      part_1: ''
- name: gpuledger-user-stuck-2
  interval: 1m
  rules:
  - record: user:gpuledger_stuck_seconds:step1m
    expr: |
      sum by (cluster, user, account, partition, model, state) (
        (last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[258behknqtwz]"}[2m] offset 30s) - last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[258behknqtwz]"}[1h] offset 90s) >= 0
          or last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[258behknqtwz]"}[2m] offset 30s) unless last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[258behknqtwz]"}[1h] offset 90s))
          and last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[258behknqtwz]"}[2m] offset 30s) == last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[258behknqtwz]"}[1h] offset 90s)
        or
        (last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[258behknqtwz]"}[2m] offset 30s)
          unless last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[258behknqtwz]"}[2m] offset 30s) >= last_over_time(gpuledger_user_stuck_seconds_total{user=~".*[258behknqtwz]"}[1h] offset 90s))
          and last_over_time(gpuledger_user_first_seen_timestamp_seconds{user=~".*[258behknqtwz]"}[2m] offset 30s) > time() - 3600
      )
    labels:
      part_2: ''
- name: gpuledger-cluster-time
  interval: 1m
  rules:
  - record: cluster:gpuledger_gpu_seconds:step1m
    expr: |
      sum by (cluster, model, state) ((
        clamp_min(last_over_time(gpuledger_gpu_seconds_total{state=~"busy|idle|unmeasured"}[2m] offset 30s) - last_over_time(gpuledger_gpu_seconds_total{state=~"busy|idle|unmeasured"}[1h] offset 90s), 0)
          unless ignoring (state) last_over_time(gpuledger_gpu_first_seen_timestamp_seconds[2m] offset 30s) != last_over_time(gpuledger_gpu_first_seen_timestamp_seconds[1h] offset 90s)
        or
        last_over_time(gpuledger_gpu_seconds_total{state=~"busy|idle|unmeasured"}[2m] offset 30s)
          and ignoring (state) last_over_time(gpuledger_gpu_first_seen_timestamp_seconds[2m] offset 30s) > time() - 3600
      ) * on (cluster, instance, uuid) group_left (model) topk by (cluster, instance, uuid) (1, last_over_time(gpuledger_gpu_info[2m] offset 30s)))
- name: gpuledger-cluster-unheld
  interval: 1m
  rules:
  - record: cluster:gpuledger_gpu_seconds:step1m
    expr: |
      sum by (cluster, model, state) ((
        clamp_min(last_over_time(gpuledger_gpu_seconds_total{state=~"stray|free|unknown"}[2m] offset 30s) - last_over_time(gpuledger_gpu_seconds_total{state=~"stray|free|unknown"}[1h] offset 90s), 0)
          unless ignoring (state) last_over_time(gpuledger_gpu_first_seen_timestamp_seconds[2m] offset 30s) != last_over_time(gpuledger_gpu_first_seen_timestamp_seconds[1h] offset 90s)
        or
        last_over_time(gpuledger_gpu_seconds_total{state=~"stray|free|unknown"}[2m] offset 30s)
          and ignoring (state) last_over_time(gpuledger_gpu_first_seen_timestamp_seconds[2m] offset 30s) > time() - 3600
      ) * on (cluster, instance, uuid) group_left (model) topk by (cluster, instance, uuid) (1, last_over_time(gpuledger_gpu_info[2m] offset 30s)))
    labels:
      part_1: ''
- name: gpuledger-cluster-energy
  interval: 1m
  rules:
  - record: cluster:gpuledger_energy_joules:step1m
    expr: |
      sum by (cluster, model, state) ((
        clamp_min(last_over_time(gpuledger_gpu_energy_joules_total[2m] offset 30s) - (
          last_over_time(gpuledger_gpu_energy_joules_total[1h] offset 90s)
            unless last_over_time(gpuledger_gpu_first_seen_timestamp_seconds[2m] offset 30s) != last_over_time(gpuledger_gpu_first_seen_timestamp_seconds[1h] offset 90s)
          or 0 * (last_over_time(gpuledger_gpu_first_seen_timestamp_seconds[2m] offset 30s) > time() - 3600)
        ), 0)
      ) * on (cluster, instance, uuid) group_left (model) topk by (cluster, instance, uuid) (1, last_over_time(gpuledger_gpu_info[2m] offset 30s)))
- name: gpuledger-regrouped
  interval: 1m
  rules:
  - record: account:gpuledger_gpu_seconds:step1m
    expr: |
      sum by (cluster, account, state) (
      sum_over_time(user:gpuledger_gpu_seconds:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_gpu_seconds:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_gpu_seconds:step1m[1m1ms] offset 90s)
      )
  - record: account:gpuledger_dormant_seconds:step1m
    expr: |
      sum by (cluster, account, state) (
      sum_over_time(user:gpuledger_dormant_seconds:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_dormant_seconds:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_dormant_seconds:step1m[1m1ms] offset 90s)
      )
  - record: account:gpuledger_energy_joules:step1m
    expr: |
      sum by (cluster, account, state) (
      sum_over_time(user:gpuledger_energy_joules:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_energy_joules:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_energy_joules:step1m[1m1ms] offset 90s)
      )
  - record: account:gpuledger_stuck_seconds:step1m
    expr: |
      sum by (cluster, account, state) (
      sum_over_time(user:gpuledger_stuck_seconds:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_stuck_seconds:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_stuck_seconds:step1m[1m1ms] offset 90s)
      )
  - record: partition:gpuledger_gpu_seconds:step1m
    expr: |
      sum by (cluster, partition, state) (
      sum_over_time(user:gpuledger_gpu_seconds:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_gpu_seconds:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_gpu_seconds:step1m[1m1ms] offset 90s)
      )
  - record: partition:gpuledger_dormant_seconds:step1m
    expr: |
      sum by (cluster, partition, state) (
      sum_over_time(user:gpuledger_dormant_seconds:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_dormant_seconds:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_dormant_seconds:step1m[1m1ms] offset 90s)
      )
  - record: partition:gpuledger_energy_joules:step1m
    expr: |
      sum by (cluster, partition, state) (
      sum_over_time(user:gpuledger_energy_joules:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_energy_joules:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_energy_joules:step1m[1m1ms] offset 90s)
      )
  - record: partition:gpuledger_stuck_seconds:step1m
    expr: |
      sum by (cluster, partition, state) (
      sum_over_time(user:gpuledger_stuck_seconds:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_stuck_seconds:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_stuck_seconds:step1m[1m1ms] offset 90s)
      )
  - record: model:gpuledger_gpu_seconds:step1m
    expr: |
      sum by (cluster, model, state) (
      sum_over_time(user:gpuledger_gpu_seconds:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_gpu_seconds:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_gpu_seconds:step1m[1m1ms] offset 90s)
      )
  - record: model:gpuledger_dormant_seconds:step1m
    expr: |
      sum by (cluster, model, state) (
      sum_over_time(user:gpuledger_dormant_seconds:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_dormant_seconds:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_dormant_seconds:step1m[1m1ms] offset 90s)
      )
  - record: model:gpuledger_energy_joules:step1m
    expr: |
      sum by (cluster, model, state) (
      sum_over_time(user:gpuledger_energy_joules:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_energy_joules:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_energy_joules:step1m[1m1ms] offset 90s)
      )
  - record: model:gpuledger_stuck_seconds:step1m
    expr: |
      sum by (cluster, model, state) (
      sum_over_time(user:gpuledger_stuck_seconds:step1m[1m1ms] offset 90s)
      - sum_over_time(user:gpuledger_stuck_seconds:step1m[1ms] offset 1m90s)
      or sum_over_time(user:gpuledger_stuck_seconds:step1m[1m1ms] offset 90s)
      )
  - record: instance:gpuledger_gpus:count
    expr: count without (gpu, uuid) (gpuledger_gpu_up)
  - record: cluster:gpuledger_gpus:count
    expr: count by (cluster) (gpuledger_gpu_up{uuid!=""})
  - record: user:gpuledger_environment_grants:count
    expr: count by (cluster, user, source) (gpuledger_job_gpu_info{source="environment"})
- name: gpuledger-hourly
  interval: 1h
  rules:
  - record: user:gpuledger_gpu_seconds:step1h
    expr: |
      sum_over_time(user:gpuledger_gpu_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(user:gpuledger_gpu_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(user:gpuledger_gpu_seconds:step1m[1h1ms] offset 150s)
  - record: user:gpuledger_dormant_seconds:step1h
    expr: |
      sum_over_time(user:gpuledger_dormant_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(user:gpuledger_dormant_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(user:gpuledger_dormant_seconds:step1m[1h1ms] offset 150s)
  - record: user:gpuledger_energy_joules:step1h
    expr: |
      sum_over_time(user:gpuledger_energy_joules:step1m[1h1ms] offset 150s)
      - sum_over_time(user:gpuledger_energy_joules:step1m[1ms] offset 1h150s)
      or sum_over_time(user:gpuledger_energy_joules:step1m[1h1ms] offset 150s)
  - record: user:gpuledger_stuck_seconds:step1h
    expr: |
      sum_over_time(user:gpuledger_stuck_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(user:gpuledger_stuck_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(user:gpuledger_stuck_seconds:step1m[1h1ms] offset 150s)
  - record: cluster:gpuledger_gpu_seconds:step1h
    expr: |
      sum_over_time(cluster:gpuledger_gpu_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(cluster:gpuledger_gpu_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(cluster:gpuledger_gpu_seconds:step1m[1h1ms] offset 150s)
  - record: cluster:gpuledger_energy_joules:step1h
    expr: |
      sum_over_time(cluster:gpuledger_energy_joules:step1m[1h1ms] offset 150s)
      - sum_over_time(cluster:gpuledger_energy_joules:step1m[1ms] offset 1h150s)
      or sum_over_time(cluster:gpuledger_energy_joules:step1m[1h1ms] offset 150s)
  - record: account:gpuledger_gpu_seconds:step1h
    expr: |
      sum_over_time(account:gpuledger_gpu_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(account:gpuledger_gpu_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(account:gpuledger_gpu_seconds:step1m[1h1ms] offset 150s)
  - record: account:gpuledger_dormant_seconds:step1h
    expr: |
      sum_over_time(account:gpuledger_dormant_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(account:gpuledger_dormant_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(account:gpuledger_dormant_seconds:step1m[1h1ms] offset 150s)
  - record: account:gpuledger_energy_joules:step1h
    expr: |
      sum_over_time(account:gpuledger_energy_joules:step1m[1h1ms] offset 150s)
      - sum_over_time(account:gpuledger_energy_joules:step1m[1ms] offset 1h150s)
      or sum_over_time(account:gpuledger_energy_joules:step1m[1h1ms] offset 150s)
  - record: account:gpuledger_stuck_seconds:step1h
    expr: |
      sum_over_time(account:gpuledger_stuck_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(account:gpuledger_stuck_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(account:gpuledger_stuck_seconds:step1m[1h1ms] offset 150s)
  - record: partition:gpuledger_gpu_seconds:step1h
    expr: |
      sum_over_time(partition:gpuledger_gpu_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(partition:gpuledger_gpu_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(partition:gpuledger_gpu_seconds:step1m[1h1ms] offset 150s)
  - record: partition:gpuledger_dormant_seconds:step1h
    expr: |
      sum_over_time(partition:gpuledger_dormant_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(partition:gpuledger_dormant_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(partition:gpuledger_dormant_seconds:step1m[1h1ms] offset 150s)
  - record: partition:gpuledger_energy_joules:step1h
    expr: |
      sum_over_time(partition:gpuledger_energy_joules:step1m[1h1ms] offset 150s)
      - sum_over_time(partition:gpuledger_energy_joules:step1m[1ms] offset 1h150s)
      or sum_over_time(partition:gpuledger_energy_joules:step1m[1h1ms] offset 150s)
  - record: partition:gpuledger_stuck_seconds:step1h
    expr: |
      sum_over_time(partition:gpuledger_stuck_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(partition:gpuledger_stuck_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(partition:gpuledger_stuck_seconds:step1m[1h1ms] offset 150s)
  - record: model:gpuledger_gpu_seconds:step1h
    expr: |
      sum_over_time(model:gpuledger_gpu_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(model:gpuledger_gpu_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(model:gpuledger_gpu_seconds:step1m[1h1ms] offset 150s)
  - record: model:gpuledger_dormant_seconds:step1h
    expr: |
      sum_over_time(model:gpuledger_dormant_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(model:gpuledger_dormant_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(model:gpuledger_dormant_seconds:step1m[1h1ms] offset 150s)
  - record: model:gpuledger_energy_joules:step1h
    expr: |
      sum_over_time(model:gpuledger_energy_joules:step1m[1h1ms] offset 150s)
      - sum_over_time(model:gpuledger_energy_joules:step1m[1ms] offset 1h150s)
      or sum_over_time(model:gpuledger_energy_joules:step1m[1h1ms] offset 150s)
  - record: model:gpuledger_stuck_seconds:step1h
    expr: |
      sum_over_time(model:gpuledger_stuck_seconds:step1m[1h1ms] offset 150s)
      - sum_over_time(model:gpuledger_stuck_seconds:step1m[1ms] offset 1h150s)
      or sum_over_time(model:gpuledger_stuck_seconds:step1m[1h1ms] offset 150s)
- name: gpuledger-daily
  interval: 1d
  rules:
  - record: user:gpuledger_gpu_seconds:step1d
    expr: |
      sum_over_time(user:gpuledger_gpu_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(user:gpuledger_gpu_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(user:gpuledger_gpu_seconds:step1h[1d1ms] offset 10m)
  - record: user:gpuledger_dormant_seconds:step1d
    expr: |
      sum_over_time(user:gpuledger_dormant_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(user:gpuledger_dormant_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(user:gpuledger_dormant_seconds:step1h[1d1ms] offset 10m)
  - record: user:gpuledger_energy_joules:step1d
    expr: |
      sum_over_time(user:gpuledger_energy_joules:step1h[1d1ms] offset 10m)
      - sum_over_time(user:gpuledger_energy_joules:step1h[1ms] offset 1d10m)
      or sum_over_time(user:gpuledger_energy_joules:step1h[1d1ms] offset 10m)
  - record: user:gpuledger_stuck_seconds:step1d
    expr: |
      sum_over_time(user:gpuledger_stuck_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(user:gpuledger_stuck_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(user:gpuledger_stuck_seconds:step1h[1d1ms] offset 10m)
  - record: cluster:gpuledger_gpu_seconds:step1d
    expr: |
      sum_over_time(cluster:gpuledger_gpu_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(cluster:gpuledger_gpu_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(cluster:gpuledger_gpu_seconds:step1h[1d1ms] offset 10m)
  - record: cluster:gpuledger_energy_joules:step1d
    expr: |
      sum_over_time(cluster:gpuledger_energy_joules:step1h[1d1ms] offset 10m)
      - sum_over_time(cluster:gpuledger_energy_joules:step1h[1ms] offset 1d10m)
      or sum_over_time(cluster:gpuledger_energy_joules:step1h[1d1ms] offset 10m)
  - record: account:gpuledger_gpu_seconds:step1d
    expr: |
      sum_over_time(account:gpuledger_gpu_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(account:gpuledger_gpu_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(account:gpuledger_gpu_seconds:step1h[1d1ms] offset 10m)
  - record: account:gpuledger_dormant_seconds:step1d
    expr: |
      sum_over_time(account:gpuledger_dormant_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(account:gpuledger_dormant_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(account:gpuledger_dormant_seconds:step1h[1d1ms] offset 10m)
  - record: account:gpuledger_energy_joules:step1d
    expr: |
      sum_over_time(account:gpuledger_energy_joules:step1h[1d1ms] offset 10m)
      - sum_over_time(account:gpuledger_energy_joules:step1h[1ms] offset 1d10m)
      or sum_over_time(account:gpuledger_energy_joules:step1h[1d1ms] offset 10m)
  - record: account:gpuledger_stuck_seconds:step1d
    expr: |
      sum_over_time(account:gpuledger_stuck_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(account:gpuledger_stuck_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(account:gpuledger_stuck_seconds:step1h[1d1ms] offset 10m)
  - record: partition:gpuledger_gpu_seconds:step1d
    expr: |
      sum_over_time(partition:gpuledger_gpu_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(partition:gpuledger_gpu_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(partition:gpuledger_gpu_seconds:step1h[1d1ms] offset 10m)
  - record: partition:gpuledger_dormant_seconds:step1d
    expr: |
      sum_over_time(partition:gpuledger_dormant_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(partition:gpuledger_dormant_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(partition:gpuledger_dormant_seconds:step1h[1d1ms] offset 10m)
  - record: partition:gpuledger_energy_joules:step1d
    expr: |
      sum_over_time(partition:gpuledger_energy_joules:step1h[1d1ms] offset 10m)
      - sum_over_time(partition:gpuledger_energy_joules:step1h[1ms] offset 1d10m)
      or sum_over_time(partition:gpuledger_energy_joules:step1h[1d1ms] offset 10m)
  - record: partition:gpuledger_stuck_seconds:step1d
    expr: |
      sum_over_time(partition:gpuledger_stuck_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(partition:gpuledger_stuck_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(partition:gpuledger_stuck_seconds:step1h[1d1ms] offset 10m)
  - record: model:gpuledger_gpu_seconds:step1d
    expr: |
      sum_over_time(model:gpuledger_gpu_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(model:gpuledger_gpu_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(model:gpuledger_gpu_seconds:step1h[1d1ms] offset 10m)
  - record: model:gpuledger_dormant_seconds:step1d
    expr: |
      sum_over_time(model:gpuledger_dormant_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(model:gpuledger_dormant_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(model:gpuledger_dormant_seconds:step1h[1d1ms] offset 10m)
  - record: model:gpuledger_energy_joules:step1d
    expr: |
      sum_over_time(model:gpuledger_energy_joules:step1h[1d1ms] offset 10m)
      - sum_over_time(model:gpuledger_energy_joules:step1h[1ms] offset 1d10m)
      or sum_over_time(model:gpuledger_energy_joules:step1h[1d1ms] offset 10m)
  - record: model:gpuledger_stuck_seconds:step1d
    expr: |
      sum_over_time(model:gpuledger_stuck_seconds:step1h[1d1ms] offset 10m)
      - sum_over_time(model:gpuledger_stuck_seconds:step1h[1ms] offset 1d10m)
      or sum_over_time(model:gpuledger_stuck_seconds:step1h[1d1ms] offset 10m)
