# Twelve pods of 4 CPUs for the tree in demo.yaml. root.research has room for only some of them at a time.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completions: 12
  parallelism: 12
  template:
    metadata:
      labels:
        larch.dev/queue: root.research.vision
      annotations:
        # Read by the demo's simulated nodes, which run no containers.
        simulated.larch.dev/run-for: 10s
    spec:
      schedulerName: larch
      restartPolicy: Never
      containers:
        - name: train
          image: busybox
          command: [sleep, "10"]
          resources:
            requests: {cpu: 4, memory: 2Gi}
