# The hub, for one Python. It is a whole tree of its own, which /usr/bin/gpuledger uses for `gpuledger hub` alone.
name: gpuledger-hub
version: ${VERSION}
release: py${PYTHON}
arch: ${ARCH}
section: admin
maintainer: The gpuledger project
description: Keeps one record of all of gpuledger's nodes
contents:
  - {src: "hub-${PYTHON}", dst: /usr/lib/gpuledger-hub, type: tree, expand: true}
  - {src: source/deploy/systemd/gpuledger-hub.service, dst: /usr/lib/systemd/system/}
  - {src: source/deploy/systemd/gpuledger-enforce.service, dst: /usr/lib/systemd/system/}
  - {src: source/deploy/systemd/gpuledger-hub.default, dst: /etc/default/gpuledger-hub, type: config|noreplace}
scripts:
  postinstall: source/packaging/hub-postinstall
  preremove: source/packaging/hub-preremove
deb:
  # So that the package for another Python is refused before it replaces one that works.
  predepends: ["python3 (>= ${PYTHON})", "python3 (<< ${NEXT_PYTHON})"]
overrides:
  deb:
    scripts: {preinstall: source/packaging/deb-preinstall}
    depends: ["gpuledger (>= ${VERSION})", passwd]
  rpm:
    depends: ["gpuledger >= ${VERSION}", "python${PYTHON}", shadow-utils, "systemd >= 247"]
