# OTLP in; traces to Jaeger; metrics on :8889 for Prometheus to scrape.
# The addresses suit a container. On a host, replace 0.0.0.0 with the interface you mean to expose.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  # Near the limit the Collector refuses data, and senders retry.
  memory_limiter:
    check_interval: 1s
    limit_mib: 768
    spike_limit_mib: 192
  batch:
    timeout: 1s
    # Spans can carry kilobytes of SQL, and Jaeger takes gRPC messages of up to 4 MiB.
    send_batch_size: 512
    send_batch_max_size: 512

exporters:
  otlp_grpc/jaeger:
    endpoint: jaeger:4317
    tls:
      insecure: true
    retry_on_failure:
      initial_interval: 1s
      max_interval: 15s
      max_elapsed_time: 5m
    sending_queue:
      queue_size: 500
  prometheus:
    endpoint: 0.0.0.0:8889
    # The names that the dashboard and the alerts use, and that Prometheus's own OTLP receiver gives.
    translation_strategy: UnderscoreEscapingWithSuffixes
    without_scope_info: true
    # Only this format carries exemplars.
    enable_open_metrics: true
    # Stamped with the scrape's time instead, a counter exported once a minute is a staircase and its rate wobbles.
    send_timestamps: true
    # How long a dead worker stays in the sums. Keep it above the export interval, which is 60s by default.
    metric_expiration: 90s

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_grpc/jaeger]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [prometheus]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: 0.0.0.0
                port: 8888
