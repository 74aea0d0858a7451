# Turns the DaemonSet of daemonset.yml into one for nodes with only AMD GPUs:
#   kubectl patch --local -f daemonset.yml --type json --patch-file amd-patch.yml -o yaml | kubectl apply -f -
# The node label is the one that AMD's GPU operator sets. A privileged pod may already open the render nodes.
- {op: replace, path: /metadata/name, value: gpuledger-amd}
- {op: add, path: /spec/selector/matchLabels/gpu-vendor, value: amd}
- {op: add, path: /spec/template/metadata/labels/gpu-vendor, value: amd}
- {op: replace, path: /spec/template/spec/nodeSelector, value: {feature.node.kubernetes.io/amd-gpu: "true"}}
- {op: replace, path: /spec/template/spec/tolerations/0/key, value: amd.com/gpu}
- {op: remove, path: /spec/template/spec/runtimeClassName}
- {op: remove, path: /spec/template/spec/containers/0/env}
