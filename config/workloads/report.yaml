# For teams.yaml: four pods in the queue that they name.
apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels:
        larch.dev/queue: root.analytics
    spec:
      schedulerName: larch
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1, memory: 1Gi}
