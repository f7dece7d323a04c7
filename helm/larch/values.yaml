image:
  # Required. There is no published image: build one from the Dockerfile and push it to your registry.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One replica schedules. All serve the webhook, so with two a restart refuses no change to a Queue.
replicas: 2

# Pods with one of these as spec.schedulerName are Larch's.
schedulerNames: [larch]

# What the webhook and the network's REST API listen on. In an IPv6 cluster use "[::]".
listenAddress: 0.0.0.0

# Keys of the ConfigMap `larch`, which Larch reloads while it runs. For example `paused: true`.
settings: {}

# Lets Larch create and delete pods, which it does only for a Partition that asks for placeholder pods.
placeholders:
  enabled: false

webhook:
  # Without cert-manager, Larch makes and rotates its own certificates.
  certManager:
    enabled: false
    # An issuer that fills in ca.crt. Empty means a CA of the chart's own.
    issuerRef: {}

# Periodic state dumps, written to /larch-state.
stateDump:
  enabled: false
  frequency: 15m
  count: 10
  # The size of the default volume, an emptyDir.
  sizeLimit: 1Gi
  # Any other volume source, such as `persistentVolumeClaim: {claimName: larch-state}`.
  volume: {}

monitoring:
  # Needs the Prometheus operator. Bind Prometheus' service account to the ClusterRole larch-metrics.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # A PrometheusRule, which needs the Prometheus operator too.
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap that Grafana's sidecar finds by its labels.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

# Protects the Lease from the API server's flow control, and queues the rest as kube-scheduler's requests are.
flowSchema:
  enabled: true

resources:
  requests: {cpu: 250m, memory: 256Mi}

# Empty means the chart's own class, which is the highest that is not reserved for the system.
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
