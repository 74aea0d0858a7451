# ansible-playbook -i inventory.yml playbook.yml. docs/ansible.md has the steps.
- name: Install gpuledger
  hosts: gpuledger_nodes:gpuledger_hub:gpuledger_monitor
  become: true
  gather_subset: ["!all", "!min", pkg_mgr, platform, python]
  # A run that fails half-way still restarts what it has changed, since the next run would see no change.
  force_handlers: true
  roles:
    - gpuledger
