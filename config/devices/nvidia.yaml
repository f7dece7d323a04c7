# A quota for one model, with NVIDIA's DRA driver. The class h100 exists only to be counted: root.models gets
# one H100 at most, whichever class its claims name. It is guaranteed that one, so it takes it first.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: h100
spec:
  selectors:
    - cel: {expression: 'device.driver == "gpu.nvidia.com" && device.attributes[device.driver].type == "gpu"'}
    - cel: {expression: 'device.attributes[device.driver].productName.contains("H100")'}
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.models
spec:
  guaranteed: {deviceclass.resource.kubernetes.io/h100: 1}
  max: {deviceclass.resource.kubernetes.io/h100: 1, deviceclass.resource.kubernetes.io/gpu.nvidia.com: 4}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: any-gpu
spec:
  spec:
    devices:
      requests:
        - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: any-gpu
spec:
  parallelism: 2
  template:
    metadata:
      labels: {larch.dev/queue: root.models, sample: nvidia}
    spec:
      schedulerName: larch
      restartPolicy: Never
      resourceClaims: [{name: gpu, resourceClaimTemplateName: any-gpu}]
      containers:
        - {name: main, image: ubuntu:24.04, command: [nvidia-smi, -L], resources: {claims: [{name: gpu}]}}
