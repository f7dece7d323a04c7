{{- $rest := include "larch.rest" . | fromYaml -}}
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
    {{- if $rest.plain }}
    - {name: http, port: 9090, targetPort: http}
    {{- end }}
    {{- if $rest.tls }}
    - {name: https, port: 9444, targetPort: https}
    {{- end }}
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
