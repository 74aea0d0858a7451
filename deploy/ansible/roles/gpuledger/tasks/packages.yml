- name: Make the role's folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: ["{{ gpuledger_dir }}", "{{ gpuledger_cache }}"]

- name: Copy the packages
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: "{{ gpuledger_cache }}/{{ item | basename }}"
    mode: "0644"
  loop: "{{ gpuledger_files }}"
  loop_control:
    label: "{{ item | basename }}"

- name: Install or upgrade them with apt
  ansible.builtin.apt:
    deb: "{{ gpuledger_cache }}/{{ item }}"
  loop: "{{ gpuledger_files | map('basename') }}"
  when: gpuledger_has_apt

- name: Install or upgrade them with dnf
  ansible.builtin.dnf:
    name: "{{ gpuledger_files | map('basename') | map('regex_replace', '^', gpuledger_cache ~ '/') | list }}"
    disable_gpg_check: true # `make packages` does not sign them
  when: not gpuledger_has_apt
