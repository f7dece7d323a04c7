# The tree that `cargo demo` applies.
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.research
spec:
  type: Parent
  guaranteed: {cpu: 12}
  max: {cpu: 24}
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.research.vision
spec:
  guaranteed: {cpu: 8}
  weight: 2
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.research.speech
spec:
  guaranteed: {cpu: 4}
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.etl
spec:
  max: {cpu: 2, memory: 8Gi}
