# ansible-playbook -i inventory.yml playbook.yml. docs/ansible.md has the steps.
- name: Install gpuledger
  hosts: ~^gpuledger_(nodes|hub|monitor)$
  become: true
  gather_subset: ["!all", "!min", pkg_mgr, platform, python]
  # A run that fails half-way still restarts what it has changed, since the next run would see no change.
  force_handlers: true
  roles:
    - gpuledger
