- name: Read /etc/default/{{ gpuledger_service.name }}
  ansible.builtin.slurp:
    src: /etc/default/{{ gpuledger_service.name }}
  register: gpuledger_old_file

# Replacing a site's own web config could take its passwords away.
- name: Check that the role can work with the flags of {{ gpuledger_service.name }}
  ansible.builtin.assert:
    that:
      - gpuledger_kept.get('--web.config.file', gpuledger_web_file) == gpuledger_web_file
      - gpuledger_flags['--web.listen-address'].endswith(':' ~ gpuledger_service.port)
      - gpuledger_flags['--web.listen-address'] is not match('127[.]|localhost:|.::1.:')
    fail_msg: >-
      {{ gpuledger_service.name }} must listen on port {{ gpuledger_service.port }} beyond loopback, and have no
      --web.config.file but the role's. Change /etc/default/{{ gpuledger_service.name }},
      or set {{ gpuledger_service.variable }} to the flags that it should have.
    quiet: true
  vars:
    gpuledger_web_file: "{{ gpuledger_service.always['--web.config.file'] }}"
  when: gpuledger_service.port is defined
