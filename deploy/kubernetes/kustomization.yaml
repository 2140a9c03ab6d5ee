# Create the secret first; docs/deployment.md has the command.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: novelprobe
resources: [novelprobe.yaml, autoscaler.yaml, redis.yaml]
images:
  - { name: novelprobe, newName: registry.example.com/novelprobe, newTag: gpu }
