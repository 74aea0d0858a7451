# Grafana fills the variable in from its environment; or write the path of dashboards/ here.
apiVersion: 1
providers:
  - name: gpuledger
    folder: GPUs
    type: file
    options:
      path: $GPULEDGER_DASHBOARDS
