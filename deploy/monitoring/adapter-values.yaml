# Values for prometheus-adapter's Helm chart: the metrics that kubernetes/autoscaler.yaml reads.
# Prometheus must give the workers' series a `namespace` label.
rules:
  external:
    - seriesQuery: graphpool_queue_depth
      resources:
        overrides:
          namespace: {resource: namespace}
      # `max`, since two workers' series can overlap for one scrape when the reporter changes.
      metricsQuery: sum(max by (priority) (<<.Series>>{<<.LabelMatchers>>}))
    - seriesQuery: graphpool_worker_busy
      resources:
        overrides:
          namespace: {resource: namespace}
      metricsQuery: sum(<<.Series>>{<<.LabelMatchers>>})
