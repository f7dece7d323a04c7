# Two pods that take turns on one GPU, with NVIDIA's DRA driver. They name one claim, so they run on one node,
# and the GPU is charged once.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: shared-gpu
spec:
  devices:
    requests:
      - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}
    config:
      - opaque:
          driver: gpu.nvidia.com
          parameters: {apiVersion: resource.nvidia.com/v1beta1, kind: GpuConfig, sharing: {strategy: TimeSlicing}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shared-gpu
spec:
  replicas: 2
  selector:
    matchLabels: {sample: shared-gpu}
  template:
    metadata:
      labels: {sample: shared-gpu}
    spec:
      schedulerName: larch
      resourceClaims: [{name: gpu, resourceClaimName: shared-gpu}]
      containers:
        - {name: main, image: ubuntu:24.04, command: [sleep, infinity], resources: {claims: [{name: gpu}]}}
