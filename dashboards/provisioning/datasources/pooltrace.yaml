apiVersion: 1

datasources:
  - name: Prometheus
    uid: pooltrace-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 15s
      exemplarTraceIdDestinations:
        - name: trace_id
          datasourceUid: pooltrace-jaeger
        # The link above opens Explore, which anonymous viewers may not use. $$ is a literal $ in this file.
        - name: trace_id
          url: http://localhost:16686/trace/$${__value.raw}
          urlDisplayLabel: Open in Jaeger

  - name: Jaeger
    uid: pooltrace-jaeger
    type: jaeger
    access: proxy
    url: http://jaeger:16686
