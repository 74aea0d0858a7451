# The inventory must set gpuledger_cluster for each node. It may set gpuledger_address, the name or IPv4 address under
# which others reach a host (by default its name in the inventory), and gpuledger_port for a node (19400).

# Folders on the control machine. Keep the secrets out of the checkout, since the packages ship all of deploy/.
gpuledger_packages: "{{ playbook_dir }}/../../dist"
gpuledger_secrets: "{{ lookup('ansible.builtin.env', 'HOME') }}/gpuledger-secrets"

# Needed only if the folder has the packages of several versions.
gpuledger_version: "[0-9]*"

# Flags in place of those that a host has in /etc/default. With null, a host keeps its own.
gpuledger_node_args: null
gpuledger_hub_args: null

# Keys for site.yml on the hub and the monitoring host.
gpuledger_site: {}

# Names whose certificates may read the nodes, beside those of the hub and the monitoring host.
gpuledger_readers: []

# More jobs for Prometheus, in its own format.
gpuledger_scrape_configs: []
