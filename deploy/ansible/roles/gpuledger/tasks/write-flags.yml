- name: Add the role's flags to /etc/default/{{ gpuledger_service.name }}
  ansible.builtin.template:
    src: flags.j2
    dest: /etc/default/{{ gpuledger_service.name }}
    mode: u+rw
    backup: true
  notify: "{{ gpuledger_service.handler }}"
