{{- $labels := include "larch.labels" . | fromYaml }}
{{- with .Values.monitoring }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: larch
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge dict .serviceMonitor.labels $labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "larch.selector" $ | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .serviceMonitor.interval | quote }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
{{- end }}
{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: larch
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge dict .alerts.labels $labels | toJson }}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: larch-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge dict .dashboard.labels $labels | toJson }}
data:
  larch.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
