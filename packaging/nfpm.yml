# The .deb and the .rpm. `make packages` fills build/package and runs nfpm there.
name: gpuledger
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: The gpuledger project
description: Books every GPU-second of a shared cluster to a job and its user
contents:
  - {src: lib, dst: /usr/lib/gpuledger, type: tree}
  - {src: gpuledger-deb, dst: /usr/bin/gpuledger, packager: deb, file_info: {mode: 0755}}
  - {src: gpuledger-rpm, dst: /usr/bin/gpuledger, packager: rpm, file_info: {mode: 0755}}
  - {src: source/deploy/systemd/gpuledger.service, dst: /usr/lib/systemd/system/}
  - {src: source/deploy/systemd/gpuledger-digest.*, dst: /usr/lib/systemd/system/}
  - {src: source/deploy/systemd/gpuledger.default, dst: /etc/default/gpuledger, type: config|noreplace}
  - {src: source/alerts/site.yml, dst: /etc/gpuledger/site.yml, type: config|noreplace}
scripts:
  postinstall: source/packaging/postinstall
  preremove: source/packaging/preremove
overrides:
  deb:
    scripts: {preinstall: source/packaging/deb-preinstall}
    depends: ["python3 (>= 3.10)"]
  rpm:
    depends: [python3.11]
