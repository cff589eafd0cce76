global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: pooltrace
    # Keeps job = service.name and instance = service.instance.id, instead of naming the Collector.
    honor_labels: true
    # Ends a series as soon as the Collector expires it, although its samples carry their own timestamps.
    track_timestamps_staleness: true
    static_configs:
      - targets: ["collector:8889"]

  # The Collector's own counters: refused, queued and failed data.
  - job_name: collector
    static_configs:
      - targets: ["collector:8888"]
