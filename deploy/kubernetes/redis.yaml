apiVersion: v1
kind: Service
metadata:
  name: graphpool-redis
spec:
  selector:
    app.kubernetes.io/name: graphpool-redis
  ports:
    - name: redis
      port: 6379
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: graphpool-redis
spec:
  serviceName: graphpool-redis
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: graphpool-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphpool-redis
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:7
          command: [sh, /etc/graphpool/start-redis.sh]
          workingDir: /data
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: graphpool, key: password}
          ports:
            - name: redis
              containerPort: 6379
          # Redis listens while it loads its append-only file, and answers PONG only afterwards.
          livenessProbe:
            tcpSocket: {port: redis}
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/graphpool}
      volumes:
        - name: settings
          configMap:
            name: graphpool-redis
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
