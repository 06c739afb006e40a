# One process for each GPU. Build the image, push it to your registry and name it under `image`.
# For a cluster with no GPUs, take the cpu image and delete the nvidia.com/gpu line.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tilecast
  labels:
    app.kubernetes.io/name: tilecast
spec:
  # The autoscaler owns `replicas`.
  selector:
    matchLabels:
      app.kubernetes.io/name: tilecast
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tilecast
    spec:
      # The Service below would otherwise set TILECAST_PORT to tcp://ADDRESS:8000.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # More than shutdown_delay plus shutdown_timeout.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tilecast
          image: tilecast:0.1.0
          ports:
            - name: http
              containerPort: 8000
          env:
            # A CPU limit is a quota, so the process still sees every core of the node.
            - name: TILECAST_THREADS
              valueFrom:
                resourceFieldRef:
                  resource: limits.cpu
            # Time for the cluster to stop routing to a pod that is ending.
            - name: TILECAST_SHUTDOWN_DELAY
              value: "5"
            # Prometheus needs it too, to scrape /metrics.
            # kubectl create secret generic tilecast --from-literal=api-key=KEY
            - name: TILECAST_API_KEY
              valueFrom:
                secretKeyRef:
                  name: tilecast
                  key: api-key
          # memory_budget is half of the memory limit, so input plus result may reach 8 GiB.
          resources:
            requests:
              cpu: "2"
              memory: 16Gi
            limits:
              cpu: "4"
              memory: 16Gi
              nvidia.com/gpu: 1
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cache
              mountPath: /tmp
      volumes:
        - name: cache
          emptyDir:
            sizeLimit: 1Gi
---
apiVersion: v1
kind: Service
metadata:
  name: tilecast
  labels:
    app.kubernetes.io/name: tilecast
spec:
  selector:
    app.kubernetes.io/name: tilecast
  ports:
    - name: http
      port: 8000
      targetPort: http
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tilecast
  labels:
    app.kubernetes.io/name: tilecast
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: tilecast
  minReplicas: 1
  maxReplicas: 8
  # One core moves all of a pod's bodies, so scale before it is full: 40% of the 2 requested.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 40
