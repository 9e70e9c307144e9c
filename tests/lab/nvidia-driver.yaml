# The lab's stand-in for NVIDIA's DRA driver. It does nothing in a real cluster.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
spec:
  extendedResourceName: nvidia.com/gpu
  selectors:
    - cel:
        expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpu.nvidia.com
spec:
  selector:
    matchLabels:
      lab.tenon.sh/dra-driver: gpu.nvidia.com
  template:
    metadata:
      labels:
        lab.tenon.sh/dra-driver: gpu.nvidia.com
    spec:
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      containers:
        - name: driver
          image: none
