{{- $settings := deepCopy .Values.settings }}
{{- if .Values.stateDump.enabled }}
{{- $settings = merge $settings (dict "periodicStateDump.frequency" .Values.stateDump.frequency "periodicStateDump.count" .Values.stateDump.count) }}
{{- if not (hasKey $settings "periodicStateDump.enabled") }}
{{- $_ := set $settings "periodicStateDump.enabled" true }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: larch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "larch.labels" . | nindent 4 }}
{{- with $settings }}
data:
  {{- range $key, $value := . }}
  {{ $key | quote }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
