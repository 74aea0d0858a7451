gpuledger_dir: /etc/gpuledger/ansible
gpuledger_cache: /var/cache/gpuledger-ansible
gpuledger_own_address: "{{ gpuledger_address | default(inventory_hostname) }}"
gpuledger_own_port: "{{ gpuledger_port | default(19400) }}"
gpuledger_is_node: "{{ 'gpuledger_nodes' in group_names }}"
gpuledger_is_hub: "{{ 'gpuledger_hub' in group_names }}"
gpuledger_is_monitor: "{{ 'gpuledger_monitor' in group_names }}"
gpuledger_hubs: "{{ groups.gpuledger_hub | default([]) }}"
gpuledger_manager: "{{ ansible_facts.pkg_mgr }}"
gpuledger_has_apt: "{{ gpuledger_manager == 'apt' }}"

gpuledger_machine: "{{ ansible_facts.architecture }}"
gpuledger_deb_end: "{{ {'x86_64': 'amd64', 'aarch64': 'arm64'}.get(gpuledger_machine, gpuledger_machine) }}.deb"
gpuledger_patterns:
  deb:
    - gpuledger_{{ gpuledger_version }}_{{ gpuledger_deb_end }}
    - gpuledger-hub_{{ gpuledger_version }}-py3.{{ ansible_facts.python.version.minor }}_{{ gpuledger_deb_end }}
  rpm:
    - gpuledger-{{ gpuledger_version }}-1.{{ gpuledger_machine }}.rpm
    - gpuledger-hub-{{ gpuledger_version }}-py3.11.{{ gpuledger_machine }}.rpm
gpuledger_wanted: "{{ gpuledger_patterns['deb' if gpuledger_has_apt else 'rpm'][: 2 if gpuledger_is_hub else 1] }}"
gpuledger_files: >-
  {{ query('ansible.builtin.fileglob', *gpuledger_wanted | map('regex_replace', '^', gpuledger_packages ~ '/')) }}

# These describe the file in /etc/default that was read last, for the service in gpuledger_service.
gpuledger_assignment: (?m)^[ \t]*ARGS=("(?:[^"\\]|\\[\s\S])*"|'[^']*'|(?:[^\\\n]|\\[\s\S])*).*\n?
gpuledger_old_text: "{{ gpuledger_old_file.content | b64decode }}"
gpuledger_old_value: "{{ ([''] + gpuledger_old_text | regex_findall(gpuledger_assignment)) | last }}"
gpuledger_old_flags: "{{ gpuledger_old_value | regex_replace('(?s)^([\"\\x27])(.*)\\1$', '\\2') }}"
gpuledger_kept_flags: "{{ gpuledger_old_flags if gpuledger_service.args is none else gpuledger_service.args }}"
gpuledger_kept: "{{ dict(gpuledger_kept_flags | regex_findall(gpuledger_flag_and_value)) }}"
gpuledger_flag_and_value: (?<!\S)(--[\w.-]+)(?:=|[\s\\]+(?![\s\\-]))["']?([^\s"'\\]*)
gpuledger_flags: "{{ gpuledger_service.unless_set | combine(gpuledger_kept, gpuledger_service.always) }}"
