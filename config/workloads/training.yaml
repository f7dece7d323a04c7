# For gpu-partition.yaml: a gang of two pods, which start together or not at all. Its expected duration
# lets it use room that is reserved for a later start.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels:
        larch.dev/queue: gpu.training
      annotations:
        larch.dev/gang-size: "2"
        larch.dev/expected-duration: 2m
        larch.dev/survive-preemption: "true"
    spec:
      schedulerName: larch
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1, memory: 1Gi}
            limits: {nvidia.com/gpu: 1}
