- name: Install Prometheus and Alertmanager
  ansible.builtin.apt:
    name: [prometheus, prometheus-alertmanager]
    install_recommends: false
    cache_valid_time: 86400

- name: Write the rules, Alertmanager's config and the dashboards
  ansible.builtin.shell:
    cmd: |
      set -eo pipefail
      umask 022
      digest() { cat /etc/gpuledger/assets/alerts/* 2>/dev/null | sha256sum || true; }
      before=$(digest)
      gpuledger assets /etc/gpuledger/assets
      [[ $(digest) == "$before" ]] || echo changed
    executable: /bin/bash
  register: gpuledger_assets
  changed_when: "'changed' in gpuledger_assets.stdout_lines"
  notify: [Reload Prometheus, Restart Alertmanager]

- name: Copy Prometheus's key
  ansible.builtin.copy:
    src: "{{ gpuledger_secrets }}/{{ gpuledger_own_address }}.key"
    dest: "{{ gpuledger_dir }}/prometheus.key"
    group: prometheus
    mode: "0640"
  no_log: true
  diff: false
  notify: Reload Prometheus

- name: Write Prometheus's config
  ansible.builtin.template:
    src: prometheus.yml.j2
    dest: "{{ gpuledger_dir }}/prometheus.yml"
    group: prometheus
    mode: "0640"
    validate: promtool check config %s
  diff: false # a site's own jobs may have passwords
  notify: Reload Prometheus

- name: Set the flags of Prometheus
  vars:
    gpuledger_service:
      name: prometheus
      handler: Restart Prometheus
      args: null
      unless_set:
        --storage.tsdb.retention.time: 400d
        --web.listen-address: 127.0.0.1:9090 # whoever can query it sees every user's jobs
      always:
        --config.file: "{{ gpuledger_dir }}/prometheus.yml"
  block:
    - name: Read the flags of Prometheus
      ansible.builtin.import_tasks: read-flags.yml
    - name: Write the flags of Prometheus
      ansible.builtin.import_tasks: write-flags.yml

- name: Set the flags of Alertmanager
  vars:
    gpuledger_service:
      name: prometheus-alertmanager
      handler: Restart Alertmanager
      args: null
      unless_set:
        --web.listen-address: 127.0.0.1:9093
        --cluster.listen-address: ""
      always:
        --config.file: /etc/gpuledger/assets/alerts/alertmanager.yml
  block:
    - name: Read the flags of Alertmanager
      ansible.builtin.import_tasks: read-flags.yml
    - name: Write the flags of Alertmanager
      ansible.builtin.import_tasks: write-flags.yml
