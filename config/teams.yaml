# Two departments share a cluster. Each is promised a part and may borrow what the other leaves idle.
# Pods name their queue; one that names none goes to a small queue for its namespace.
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.research
spec:
  type: Parent
  guaranteed: {cpu: 24, memory: 96Gi}
  max: {cpu: 64, memory: 256Gi}
  weight: 2
  submitters: {groups: [research-leads]}
  # Priority outranks fairness. The fence keeps a PriorityClass used in here from starving other tenants.
  priority: {fence: true}
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.research.vision
spec:
  guaranteed: {cpu: 16, memory: 64Gi}
  submitters: {groups: [research], namespaces: [vision]}
  limits:
    - {users: ["*"], max: {cpu: 16}, maxApplications: 3}
  priority: {fence: true}
  aliases: [computer_vision]
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.research.language
spec:
  guaranteed: {cpu: 8, memory: 32Gi}
  submitters: {groups: [research]}
  order: Fair
  priority: {fence: true}
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.analytics
spec:
  guaranteed: {cpu: 8, memory: 32Gi}
  max: {cpu: 32, memory: 128Gi}
  maxApplications: 20
  priority: {fence: true}
---
apiVersion: larch.dev/v1alpha1
kind: Queue
metadata:
  name: root.sandbox
spec:
  type: Parent
  max: {cpu: 8, memory: 32Gi}
  priority: {fence: true}
  childTemplate:
    max: {cpu: 2, memory: 8Gi}
    priority: {fence: true}
---
# Last, because its rules name the queues above.
apiVersion: larch.dev/v1alpha1
kind: Partition
metadata:
  name: default
spec:
  placementRules:
    - {queue: "{requested}", final: true}
    - {queue: "root.sandbox.{namespace}", create: Leaf}
