# Needs prometheus-adapter, or another source of this custom metric.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: novelprobe
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: novelprobe }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: { name: novelprobe_num_requests_waiting }
        target: { type: AverageValue, averageValue: "8" }
  behavior:
    scaleDown: { stabilizationWindowSeconds: 900 }
