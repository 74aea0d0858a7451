- name: Check the inventory and the packages
  ansible.builtin.assert:
    that: item.holds
    fail_msg: "{{ item.or_else }}"
    quiet: true
  loop:
    - name: cluster
      holds: "{{ gpuledger_cluster is defined or not gpuledger_is_node }}"
      or_else: Set gpuledger_cluster in the inventory. Under Slurm it is the ClusterName of slurm.conf.
    - name: system
      holds: "{{ gpuledger_has_apt or (gpuledger_manager is match('dnf') and not gpuledger_is_monitor) }}"
      or_else: A node or a hub needs apt or dnf, and the monitoring host needs apt.
    - name: packages
      holds: >-
        {{ gpuledger_files | map('basename') | map('regex_search', '^gpuledger(-hub)?') | list
           == ['gpuledger', 'gpuledger-hub'][: 2 if gpuledger_is_hub else 1] }}
      or_else: >-
        {{ gpuledger_packages }} must have exactly one {{ gpuledger_wanted | join(' and one ') }}.
        Run `make packages`, or set gpuledger_packages or gpuledger_version.
  loop_control:
    label: "{{ item.name }}"

- name: Make the secrets that the control machine lacks # noqa: run-once[task]
  ansible.builtin.command:
    cmd: >-
      bash {{ role_path | quote }}/files/make-secrets {{ gpuledger_secrets | quote }}
      {% for host in ansible_play_hosts_all %} {{ hostvars[host].gpuledger_address | default(host) | quote }}{% endfor %}
  register: gpuledger_made
  changed_when: gpuledger_made.stdout != ""
  delegate_to: localhost
  become: false
  run_once: true

- name: Install the packages
  ansible.builtin.import_tasks: packages.yml

- name: Copy the certificates
  ansible.builtin.copy:
    src: "{{ gpuledger_secrets }}/{{ item.src }}"
    dest: "{{ gpuledger_dir }}/{{ item.dest }}"
    mode: "0644"
  loop:
    - {src: ca.crt, dest: ca.crt}
    - {src: "{{ gpuledger_own_address }}.crt", dest: host.crt}
  loop_control:
    label: "{{ item.dest }}"
  notify: [Restart the node, Restart the hub, Reload Prometheus]

- name: Copy the token that the hub shows to the nodes
  ansible.builtin.copy:
    src: "{{ gpuledger_secrets }}/hub-token"
    dest: /etc/gpuledger/hub-token
    owner: root
    mode: "0600"
  when: gpuledger_is_hub or (gpuledger_is_node and gpuledger_hubs | length > 0)
  no_log: true
  diff: false
  notify: [Restart the node, Restart the hub]

- name: Set up the node
  ansible.builtin.include_tasks: node.yml
  when: gpuledger_is_node

- name: Write the site's settings and targets
  ansible.builtin.include_tasks: site.yml
  when: gpuledger_is_hub or gpuledger_is_monitor

- name: Set up the hub
  ansible.builtin.include_tasks: hub.yml
  when: gpuledger_is_hub

- name: Set up Prometheus and Alertmanager
  ansible.builtin.include_tasks: monitor.yml
  when: gpuledger_is_monitor

- name: Restart what has changed
  ansible.builtin.meta: flush_handlers

- name: Run the host's services, and the daemon on GPU nodes alone
  ansible.builtin.systemd:
    name: "{{ item }}"
    enabled: "{{ item != 'gpuledger' or gpuledger_is_node }}"
    state: "{{ 'started' if item != 'gpuledger' or gpuledger_is_node else 'stopped' }}"
  loop: >-
    {{ ['gpuledger'] + (['gpuledger-hub'] if gpuledger_is_hub else [])
       + (['prometheus', 'prometheus-alertmanager'] if gpuledger_is_monitor else []) }}

- name: Wait until the services answer over verified TLS
  ansible.builtin.uri:
    url: https://{{ gpuledger_own_address }}:{{ item }}/-/healthy
    ca_path: "{{ gpuledger_dir }}/ca.crt"
    client_cert: "{{ gpuledger_dir }}/host.crt"
    client_key: "{{ gpuledger_dir }}/{{ 'node' if gpuledger_is_node else 'hub' }}.key"
    use_proxy: false
  loop: "{{ ([gpuledger_own_port] if gpuledger_is_node else []) + ([19401] if gpuledger_is_hub else []) }}"
  register: gpuledger_answer
  until: gpuledger_answer.status | default(0) == 200
  retries: 24
  delay: 5

- name: Make the admin's token for the hub
  ansible.builtin.shell:
    cmd: |
      set -e
      umask 077
      runuser -u gpuledger-hub -- gpuledger hub token root --admin {{ gpuledger_hub_database | quote }} >admin-token.new
      mv admin-token.new admin-token
    chdir: /etc/gpuledger
    creates: /etc/gpuledger/admin-token
  when: gpuledger_is_hub
