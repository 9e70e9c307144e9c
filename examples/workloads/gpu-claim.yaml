# Two replicas that each claim a GPU with at least 20 GiB, of the Ampere generation or later.
# NVIDIA's DRA driver must be installed. It brings the DeviceClass gpu.nvidia.com.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: inference-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel:
                  expression: >-
                    device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('20Gi')) >= 0 &&
                    device.attributes['gpu.nvidia.com'].cudaComputeCapability.compareTo(semver('8.0.0')) >= 0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: inference
  template:
    metadata:
      labels:
        app.kubernetes.io/name: inference
    spec:
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      resourceClaims:
        - name: gpu
          resourceClaimTemplateName: inference-gpu
      containers:
        - name: model
          image: public.ecr.aws/amazonlinux/amazonlinux:2023
          command: [sleep, infinity]
          resources:
            requests:
              cpu: "2"
              memory: 8Gi
            claims:
              - name: gpu
