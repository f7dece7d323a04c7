{{- $rest := include "larch.rest" . | fromYaml -}}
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
    - interval: {{ .serviceMonitor.interval | quote }}
      authorization:
        credentials: {name: larch-metrics-token, key: token}
      {{- if $rest.tls }}
      port: https
      scheme: https
      tlsConfig:
        serverName: {{ $rest.host | quote }}
        ca:
          secret: {name: {{ $rest.secret | quote }}, key: ca.crt}
      {{- else }}
      port: http
      {{- end }}
---
# The operator may be set to refuse a token from a file, so the scrape has an account with a token in a Secret.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: larch-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ toJson $labels }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: larch-metrics-token
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ toJson $labels }}
  annotations: {kubernetes.io/service-account.name: larch-metrics}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: larch-service-monitor
  labels: {{ toJson $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: larch-metrics}
subjects:
  - {kind: ServiceAccount, name: larch-metrics, namespace: {{ $.Release.Namespace | quote }}}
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
