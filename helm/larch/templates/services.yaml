apiVersion: v1
kind: Service
metadata:
  name: larch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "larch.labels" . | nindent 4 }}
    app.kubernetes.io/component: scheduler
spec:
  selector: {{- include "larch.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9090, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: larch-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "larch.labels" . | nindent 4 }}
spec:
  selector: {{- include "larch.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
