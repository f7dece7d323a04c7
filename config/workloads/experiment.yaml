# For teams.yaml: it names no queue, so it runs in its namespace's sandbox, two pods at a time.
apiVersion: batch/v1
kind: Job
metadata:
  name: experiment
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      schedulerName: larch
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1, memory: 1Gi}
