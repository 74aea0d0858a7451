- name: Put gpuledger_site into site.yml
  ansible.builtin.blockinfile:
    path: /etc/gpuledger/site.yml
    block: "{{ gpuledger_settings | to_nice_yaml if gpuledger_settings else '' }}"
    marker: "# {mark} of what Ansible writes from gpuledger_site"
    validate: gpuledger assets --site %s {{ gpuledger_cache }}/trial
  vars:
    gpuledger_first_hub: "{{ inventory_hostname if gpuledger_is_hub else gpuledger_hubs[0] }}"
    gpuledger_hub_settings:
      hub_url: https://{{ hostvars[gpuledger_first_hub].gpuledger_address | default(gpuledger_first_hub) }}:19401
      hub_ca_file: "{{ gpuledger_dir }}/ca.crt"
    gpuledger_settings: >-
      {{ (gpuledger_hub_settings if gpuledger_hubs else {})
         | combine({'hub_token_file': '/etc/gpuledger/admin-token'} if gpuledger_is_hub else {}, gpuledger_site) }}
  diff: false # a webhook's URL is a secret
  notify: Restart the hub

# Prometheus and the hub both notice a change by themselves.
- name: List the inventory's nodes as targets
  ansible.builtin.template:
    src: targets.yml.j2
    dest: "{{ gpuledger_dir }}/targets.yml"
    mode: "0644"
