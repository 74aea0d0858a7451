- name: Restart the node
  ansible.builtin.systemd:
    name: gpuledger
    state: restarted
  when: gpuledger_is_node

# The service that cancels jobs reads site.yml too, and runs only where a site has started it.
- name: Restart the hub # noqa: command-instead-of-module
  ansible.builtin.command: systemctl try-restart gpuledger-hub gpuledger-enforce
  changed_when: true
  when: gpuledger_is_hub

- name: Reload Prometheus
  ansible.builtin.systemd:
    name: prometheus
    state: reloaded
  when: gpuledger_is_monitor

- name: Restart Prometheus
  ansible.builtin.systemd:
    name: prometheus
    state: restarted

- name: Restart Alertmanager
  ansible.builtin.systemd:
    name: prometheus-alertmanager
    state: restarted
