# One engine and its sidecar in a pod. Needs Kubernetes 1.30 or later. Set both images and the model for your cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sidecar-rules
data:
  site.rules: |
    default thinking on
    limit max_tokens 32768

    test "a client can turn thinking off" {
        send {"model": "Qwen/Qwen3-8B", "thinking": false}
        expect thinking off
    }
---
apiVersion: v1
kind: Pod
metadata:
  name: qwen
  labels:
    app: qwen
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
    prometheus.io/path: /_sidecar/metrics
spec:
  # More than the sidecar's preStop sleep and drain together.
  terminationGracePeriodSeconds: 140
  initContainers:
    # An init container that keeps running is stopped last, so the engine outlives the streams that are draining.
    - name: engine
      restartPolicy: Always
      image: lmsysorg/sglang:v1.0.1
      command: [python3, -m, sglang.launch_server]
      args: [--model-path, Qwen/Qwen3-8B, --host, 127.0.0.1, --port, "30000"]
      resources:
        limits:
          nvidia.com/gpu: 1
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
  containers:
    - name: sidecar
      image: reasoning-sidecar:0.3.0
      env:
        - {name: SIDECAR_UPSTREAM, value: "http://127.0.0.1:30000"}
        - {name: SIDECAR_LISTEN, value: "0.0.0.0:8080"}
        - {name: SIDECAR_RULES, value: /etc/reasoning-sidecar}
        - {name: SIDECAR_DRAIN_TIMEOUT, value: "120"}
        - {name: SIDECAR_LOG_FORMAT, value: json}
      ports:
        - {name: http, containerPort: 8080}
      readinessProbe:
        httpGet: {path: /_sidecar/ready, port: http}
        periodSeconds: 2
        failureThreshold: 2
      livenessProbe:
        httpGet: {path: /_sidecar/health, port: http}
        periodSeconds: 10
        timeoutSeconds: 5
      lifecycle:
        # Requests still arrive until every proxy has heard that the pod is going.
        preStop:
          sleep: {seconds: 5}
      resources:
        requests: {cpu: "1", memory: 256Mi}
        # Allow four times SIDECAR_MAX_BODIES_MB, which is 256 by default, and some more.
        limits: {memory: 1536Mi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        # The whole folder: a file mounted with subPath is never updated.
        - {name: rules, mountPath: /etc/reasoning-sidecar, readOnly: true}
        # For the metrics that workers share, if SIDECAR_WORKERS is set.
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: rules, configMap: {name: sidecar-rules}}
    - {name: tmp, emptyDir: {}}
    - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata:
  name: qwen
spec:
  selector:
    app: qwen
  ports:
    - {name: http, port: 80, targetPort: http}
