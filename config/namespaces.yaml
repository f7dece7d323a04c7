# Every namespace gets a queue of its own, with the same quota, and nobody has to label a pod.
# To give one namespace more, apply a Queue of its name, as for root.production.
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root
spec:
  childTemplate:
    guaranteed: {cpu: 2, memory: 8Gi}
    max: {cpu: 16, memory: 64Gi}
    priority: {fence: true}
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.production
spec:
  guaranteed: {cpu: 32, memory: 128Gi}
  weight: 4
  priority: {offset: 100, fence: true}
  preemption: {policy: Disabled}
---
apiVersion: larch.dev/v1alpha1
kind: Partition
metadata:
  name: default
spec:
  placementRules:
    - {queue: "root.{namespace}", create: Leaf}
