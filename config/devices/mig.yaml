# Two MIG parts of one GPU, with NVIDIA's DRA driver.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-parts
spec:
  spec:
    devices:
      requests:
        - name: small
          exactly:
            deviceClassName: mig.nvidia.com
            selectors: [{cel: {expression: 'device.attributes["gpu.nvidia.com"].profile == "1g.10gb"'}}]
        - name: large
          exactly:
            deviceClassName: mig.nvidia.com
            selectors: [{cel: {expression: 'device.capacity["gpu.nvidia.com"].memory.isGreaterThan(quantity("30Gi"))'}}]
      constraints:
        - matchAttribute: gpu.nvidia.com/parentUUID
---
apiVersion: v1
kind: Pod
metadata:
  name: two-parts
  labels: {sample: mig}
spec:
  schedulerName: larch
  restartPolicy: Never
  resourceClaims: [{name: parts, resourceClaimTemplateName: two-parts}]
  containers:
    - {name: small, image: ubuntu:24.04, command: [nvidia-smi, -L], resources: {claims: [{name: parts, request: small}]}}
    - {name: large, image: ubuntu:24.04, command: [nvidia-smi, -L], resources: {claims: [{name: parts, request: large}]}}
