# An example to copy. A host may stand in several groups, and the last two groups may be left out.
all:
  vars:
    ansible_pipelining: true
    gpuledger_cluster: lab # ClusterName in slurm.conf
    gpuledger_site:
      smtp_server: mail.example.org:25
      admin_addresses: [hpc-admins@example.org]
  children:
    gpuledger_nodes:
      hosts:
        gpu[1:4]:
    gpuledger_hub:
      hosts:
        monitor.example.org:
    gpuledger_monitor:
      hosts:
        monitor.example.org:
