apiVersion: apps/v1
kind: Deployment
metadata:
  name: novelprobe
spec:
  selector:
    matchLabels: { app: novelprobe }
  template:
    metadata:
      labels: { app: novelprobe }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      # Kubernetes would otherwise set NOVELPROBE_PORT to the Service's URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than the preStop hook, the drain, and the 10 seconds that may follow it.
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        # Otherwise each pod changes the files' owner, and must then fingerprint the weights again.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: novelprobe
          image: novelprobe
          ports: [{ name: http, containerPort: 8000 }]
          env:
            - { name: NOVELPROBE_MODEL, value: HuggingFaceTB/SmolLM2-1.7B-Instruct }
            - { name: HF_HOME, value: /shared/huggingface }
            - { name: NOVELPROBE_CACHE_DIR, value: /shared/novelprobe }
            - { name: NOVELPROBE_REDIS_URL, value: "redis://redis:6379" }
            - { name: NOVELPROBE_DRAIN_TIMEOUT, value: "270" }
          envFrom:
            - secretRef: { name: novelprobe }
          resources:
            requests: { cpu: "4", memory: 16Gi }
            limits: { memory: 32Gi, nvidia.com/gpu: 1 }
          startupProbe:
            { httpGet: { path: /healthz, port: http }, periodSeconds: 10, failureThreshold: 180 }
          livenessProbe:
            { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5 }
          readinessProbe:
            { httpGet: { path: /readyz, port: http }, periodSeconds: 5, timeoutSeconds: 5 }
          lifecycle:
            # Lets the pod leave the Service's endpoints before it starts refusing requests.
            preStop: { exec: { command: [sleep, "10"] } }
          securityContext:
            { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: shared, mountPath: /shared }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: shared, persistentVolumeClaim: { claimName: novelprobe } }
        - { name: shared-memory, emptyDir: { medium: Memory, sizeLimit: 8Gi } }
---
# The weights and their fingerprint, so that a new pod neither downloads nor hashes them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: novelprobe
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 200Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: novelprobe
spec:
  selector: { app: novelprobe }
  ports: [{ name: http, port: 8000, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: novelprobe
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: novelprobe }
