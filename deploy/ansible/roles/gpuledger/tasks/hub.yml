- name: Configure the hub
  vars:
    gpuledger_service:
      name: gpuledger-hub
      handler: Restart the hub
      variable: gpuledger_hub_args
      args: "{{ gpuledger_hub_args }}"
      port: 19401
      unless_set:
        --web.listen-address: ":19401"
      always:
        --web.config.file: "{{ gpuledger_dir }}/hub-web.yml"
        --targets: "{{ gpuledger_dir }}/targets.yml"
        --node.ca-file: "{{ gpuledger_dir }}/ca.crt"
        --node.cert-file: "{{ gpuledger_dir }}/host.crt"
        --node.key-file: "{{ gpuledger_dir }}/hub.key"
  block:
    - name: Read the hub's flags
      ansible.builtin.import_tasks: read-flags.yml

    - name: Note where the hub keeps its record
      ansible.builtin.set_fact:
        gpuledger_hub_database: >-
          {{ '--database=' ~ gpuledger_kept['--database'] if '--database' in gpuledger_kept
             else '--state-dir=' ~ gpuledger_kept.get('--state-dir', '/var/lib/gpuledger-hub') }}

    - name: Copy the hub's key
      ansible.builtin.copy:
        src: "{{ gpuledger_secrets }}/{{ gpuledger_own_address }}.key"
        dest: "{{ gpuledger_dir }}/hub.key"
        group: gpuledger-hub
        mode: "0640"
      no_log: true
      diff: false
      notify: Restart the hub

    - name: Give the hub TLS
      ansible.builtin.copy:
        content: |
          # Written by Ansible.
          tls_server_config: {cert_file: host.crt, key_file: hub.key}
        dest: "{{ gpuledger_dir }}/hub-web.yml"
        mode: "0644"
      notify: Restart the hub

    - name: Write the hub's flags
      ansible.builtin.import_tasks: write-flags.yml
