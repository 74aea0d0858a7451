# Grafana fills the variable in from its environment; or write the URL here.
apiVersion: 1
datasources:
  - name: gpuledger
    type: prometheus
    access: proxy
    url: $GPULEDGER_PROMETHEUS_URL
    jsonData:
      timeInterval: 15s  # the scrape interval
      httpMethod: POST
