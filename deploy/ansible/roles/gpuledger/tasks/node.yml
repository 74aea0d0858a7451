- name: Configure the daemon
  vars:
    gpuledger_service:
      name: gpuledger
      handler: Restart the node
      variable: gpuledger_node_args
      args: "{{ gpuledger_node_args }}"
      port: "{{ gpuledger_own_port }}"
      unless_set:
        --web.listen-address: ":{{ gpuledger_own_port }}"
        --config: /etc/gpuledger/config.yml
      always:
        --web.config.file: "{{ gpuledger_dir }}/node-web.yml"
  block:
    - name: Read the node's flags
      ansible.builtin.import_tasks: read-flags.yml

    - name: Check that the daemon can read root's keys, which no-capabilities.conf prevents # noqa: command-instead-of-module
      ansible.builtin.command: systemctl show --property AmbientCapabilities gpuledger
      register: gpuledger_capabilities
      changed_when: false
      failed_when: gpuledger_capabilities.stdout is not search('cap_dac_')

    - name: Copy the node's key
      ansible.builtin.copy:
        src: "{{ gpuledger_secrets }}/{{ gpuledger_own_address }}.key"
        dest: "{{ gpuledger_dir }}/node.key"
        mode: "0600"
      no_log: true
      diff: false
      notify: Restart the node

    - name: Say who may read the node
      ansible.builtin.template:
        src: node-web.yml.j2
        dest: "{{ gpuledger_dir }}/node-web.yml"
        mode: "0644"
      notify: Restart the node

    - name: Name the hub's token in the daemon's config
      ansible.builtin.lineinfile:
        path: "{{ gpuledger_flags['--config'] }}"
        regexp: "^#?hub_token_file:"
        line: "{{ '' if gpuledger_hubs else '#' }}hub_token_file: /etc/gpuledger/hub-token"
        create: true
        mode: u+rw
      notify: Restart the node

    - name: Write the node's flags
      ansible.builtin.import_tasks: write-flags.yml
