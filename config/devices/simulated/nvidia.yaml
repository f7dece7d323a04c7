# What NVIDIA's driver would publish for the nodes of the demo, which have no GPUs. With the driver, leave this out.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
spec:
  extendedResourceName: nvidia.com/gpu
  selectors:
    - cel: {expression: 'device.driver == "gpu.nvidia.com" && device.attributes[device.driver].type == "gpu"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mig.nvidia.com
spec:
  selectors:
    - cel: {expression: 'device.driver == "gpu.nvidia.com" && device.attributes[device.driver].type == "mig"'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-1-gpu.nvidia.com
spec:
  driver: gpu.nvidia.com
  nodeName: node-1
  pool: {name: node-1, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes: {type: {string: gpu}, productName: {string: NVIDIA H100 80GB HBM3}}
      capacity: {memory: {value: 80Gi}}
    - name: gpu-1
      attributes: {type: {string: gpu}, productName: {string: NVIDIA L4}}
      capacity: {memory: {value: 24Gi}}
    - name: gpu-2
      attributes: {type: {string: gpu}, productName: {string: NVIDIA L4}}
      capacity: {memory: {value: 24Gi}}
    - name: gpu-3-mig-1g10gb-19-0
      attributes: {type: {string: mig}, profile: {string: 1g.10gb}, parentUUID: {string: GPU-3}}
      capacity: {memory: {value: 10Gi}}
    - name: gpu-3-mig-3g40gb-9-4
      attributes: {type: {string: mig}, profile: {string: 3g.40gb}, parentUUID: {string: GPU-3}}
      capacity: {memory: {value: 40Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-2-gpu.nvidia.com
spec:
  driver: gpu.nvidia.com
  nodeName: node-2
  pool: {name: node-2, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes: {type: {string: gpu}, productName: {string: NVIDIA L4}}
      capacity: {memory: {value: 24Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-3-gpu.nvidia.com
spec:
  driver: gpu.nvidia.com
  nodeName: node-3
  pool: {name: node-3, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes: {type: {string: gpu}, productName: {string: NVIDIA L4}}
      capacity: {memory: {value: 24Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-4-gpu.nvidia.com
spec:
  driver: gpu.nvidia.com
  nodeName: node-4
  pool: {name: node-4, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes: {type: {string: gpu}, productName: {string: NVIDIA L4}}
      capacity: {memory: {value: 24Gi}}
