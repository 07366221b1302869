apiVersion: apps/v1
kind: Deployment
metadata:
  name: graphpool-worker
spec:
  # The autoscaler owns `replicas`.
  selector:
    matchLabels:
      app.kubernetes.io/name: graphpool-worker
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphpool-worker
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Longer than --time-limit, so that a worker always finishes what it holds.
      terminationGracePeriodSeconds: 660
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: graphpool
          args:
            - worker
            - --concurrency=2
            - --time-limit=10m
            - --memory-limit=2GiB
            - --log-format=json
            - --metrics-host=0.0.0.0
            - --metrics-port=9464
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: graphpool, key: password}
            - name: GRAPHPOOL_POOL
              value: redis://:$(PASSWORD)@graphpool-redis:6379/0
          ports:
            - name: metrics
              containerPort: 9464
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          # Memory is above --concurrency times --memory-limit, so that a greedy task fails alone.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 5Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: scratch
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: graphpool-worker
spec:
  maxUnavailable: 25%
  selector:
    matchLabels:
      app.kubernetes.io/name: graphpool-worker
