# Needs Prometheus, and prometheus-adapter with the rules in monitoring/adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: graphpool-worker
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: graphpool-worker
  # It is a worker that reports the queue, so there must always be one.
  minReplicas: 2
  maxReplicas: 32
  metrics:
    - type: External
      external:
        metric: {name: graphpool_queue_depth}
        target: {type: AverageValue, averageValue: "16"}
    # Keeps the workers that are busy while the queue is empty. It is their --concurrency.
    - type: External
      external:
        metric: {name: graphpool_worker_busy}
        target: {type: AverageValue, averageValue: "2"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
