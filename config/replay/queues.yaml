# Each team of jobs.csv is guaranteed half of the GPUs of nodes.csv, and may borrow the rest.
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.vision
spec:
  guaranteed: {nvidia.com/gpu: 16}
  priority: {fence: true}
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.language
spec:
  guaranteed: {nvidia.com/gpu: 16}
  priority: {fence: true}
