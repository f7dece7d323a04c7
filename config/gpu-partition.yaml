# Nodes labelled pool=gpu form a partition of their own, packed tightly so that whole nodes stay free.
# A pod gets there by asking for gpu.training, or by the label larch.dev/partition=gpu on it or its namespace.
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: gpu.training
spec:
  guaranteed: {nvidia.com/gpu: 6}
  priority: {fence: true}
  preemption: {delay: 2m}
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: gpu.notebooks
spec:
  type: Parent
  guaranteed: {nvidia.com/gpu: 2}
  max: {nvidia.com/gpu: 4}
  priority: {fence: true}
  childTemplate:
    max: {nvidia.com/gpu: 1}
    priority: {fence: true}
---
apiVersion: larch.dev/v1alpha1
kind: Partition
metadata:
  name: gpu
spec:
  nodeSelector:
    matchLabels: {pool: gpu}
  nodeOrder:
    policy: BinPack
    weights: {nvidia.com/gpu: 4, cpu: 1}
  placementRules:
    - {queue: "{requested}", final: true}
    - {queue: "gpu.notebooks.{user}", create: Leaf}
