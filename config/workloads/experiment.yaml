# For teams.yaml: it names no queue, so it runs in its namespace's sandbox, two pods at a time. It may use reserved
# room, and a pod that is evicted is replaced without counting as a failure.
apiVersion: batch/v1
kind: Job
metadata:
  name: experiment
  annotations:
    larch.dev/survive-preemption: "true"
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        larch.dev/preemptible: "true"
    spec:
      schedulerName: larch
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1, memory: 1Gi}
