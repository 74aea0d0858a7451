# A site's thresholds, addresses and prices: /etc/gpuledger/site.yml, or the file given to --site.
# The values shown are the defaults, or examples where marked. After a change, run `gpuledger assets DIR`.

#timezone: Europe/Oslo         # example; of typed times, weeks and months. The default is the machine's
#retired_nodes: []             # gone for good, so that reports do not miss them; a * stands for anything

## Waste
#idle_after: 1h                # no kernel on any of a job's GPUs
#partly_idle_after: 2h         # no kernel on one GPU while the job uses another
## The stuck alert follows each node's own books. If you change one of these three, it judges by them instead.
#stuck_after: 30m              # always busy, but below both of:
#stuck_power_ratio: 0.35       #   this share of the power limit
#stuck_memory_ratio: 0.02      #   this share of time reading or writing memory
#low_efficiency_ratio: 0.25    # at work for less than this share of a week's measured hours,
#low_efficiency_hours: 50      #   of which there are at least this many

## Misuse and health
#misuse_after: 10m
#down_after: 5m
#throttled_ratio: 0.1          # of the last ten minutes
#xid_window: 1h                # how long an Xid's alert lasts

## No waste or misuse alerts, and no digest, for these. A * stands for anything: ["svc-*"].
## A job is named as in squeue: 4711, or 4711_3 or 4711+1 for one of its parts.
#exempt_users: []
#exempt_partitions: []
#exempt_jobs: []
#unscheduled_nodes: []         # where work outside a scheduler is normal; ["*"] for lab servers

## Prometheus
#scrape_job: gpuledger
#rule_shards: 1                # up to 8: splits the costly recording rules further. Use about 1 for each 1,000 nodes
#runbook_url: file:///etc/gpuledger/assets/alerts/runbook.md

## Mail, for Alertmanager, the hub and the weekly digest
#smtp_server: localhost:25
#smtp_tls: false               # true demands STARTTLS
#smtp_user: gpuledger          # example
#smtp_password_file: /etc/gpuledger/smtp-password  # example
#mail_from: gpuledger@localhost
#admin_addresses: [root@localhost]
#admin_webhook: https://chat.example.org/hook  # example
#mail_owners: false            # true sends waste alerts to the job's owner, if `addresses` has them
#addresses: {alice: a.smith@example.org, "*": "{login}@example.org"}  # example
#digest_dormant_hours: 10      # dormant or stuck, in the week; a user with fewer gets no digest

## Rates. Reports leave out what has no rate.
#currency: USD
#price_per_gpu_hour: 2.0       # example; for the hours that no line of `prices` matches
#prices: [{model: "*A100*", per_gpu_hour: 1.10}, {model: "*A100*", per_gpu_hour: 0.90, from: 2027-01-01}]  # example
#charge_faulty_gpus: true      # false leaves a job's time on a GPU uncharged, if that had a hardware fault in it
#slurm_tolerance: 5m           # of GPU time; a job that differs more from Slurm's record keeps its month from closing
#price_per_kwh: 0.15           # example
#co2_kg_per_kwh: 0.3           # example

## For `gpuledger advise`: Slurm's name for a GPU model or MIG profile, where it is not the obvious one
#gres_types: {NVIDIA A100-SXM4-80GB: a100_80, 1g.10gb: a100_1g.10gb}  # example

## For sacct's output: how much of gres/shard and gres/mps makes one GPU in gres.conf
#shards_per_gpu: 8             # example; without it, a job's shards count as one GPU on each node
#mps_per_gpu: 100

## Where the commands find history, unless told otherwise
#hub_url: https://gpus.example.org  # example; it comes before prometheus_url
#hub_token_file: /etc/gpuledger/admin-token  # example; whoever may not read it signs in by MUNGE
#hub_ca_file: /etc/gpuledger/ca.pem  # example
#hub_cert_file: /etc/gpuledger/client.pem  # example
#hub_key_file: /etc/gpuledger/client.key  # example
#prometheus_url: https://prometheus.example.org  # example
#prometheus_ca_file: /etc/gpuledger/ca.pem  # example
#prometheus_cert_file: /etc/gpuledger/client.pem  # example
#prometheus_key_file: /etc/gpuledger/client.key  # example
#prometheus_user: reports      # example
#prometheus_password_file: /etc/gpuledger/prometheus-password  # example
#prometheus_token_file: /etc/gpuledger/prometheus-token  # example
#grafana_url: https://grafana.example.org  # example; the portal links admins to its dashboards

## For the hub: who sees more than their own jobs. Slurm's coordinators also lead their accounts.
#admins: [root]
#account_leaders: {physics: [alice]}  # example

## For the hub: warn the owners of idle jobs, and then cancel those. docs/policy.md has all of its keys.
#policy: {mode: observe, warn_after: 1h, cancel_after: 2h}  # example; the mode is off, observe, warn or cancel

## For the hub: when a job has been over for this long, its names are erased. Its hours stay.
#personal_data_retention: 2y

## With --pseudonyms, replace every account and pod name too. Recommended, here and in the daemon's config.
#mask_accounts_and_pods: false
