{{- $rest := include "larch.rest" . | fromYaml -}}
{{- with .Values.webhook.certManager }}
{{- if .enabled }}
{{- $metadata := dict "namespace" $.Release.Namespace "labels" (include "larch.labels" $ | fromYaml) }}
{{- if not .issuerRef }}
# A long-lived CA, so that renewing the serving certificate does not change what the API server trusts.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{ merge (dict "name" "larch-self-signed") $metadata | toJson }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{ merge (dict "name" "larch-ca") $metadata | toJson }}
spec:
  isCA: true
  commonName: larch-ca
  secretName: larch-ca
  duration: 87600h
  issuerRef: {name: larch-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{ merge (dict "name" "larch-ca") $metadata | toJson }}
spec:
  ca: {secretName: larch-ca}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{ merge (dict "name" "larch-webhook") $metadata | toJson }}
spec:
  secretName: larch-webhook-tls
  dnsNames: [larch-webhook.{{ $.Release.Namespace }}.svc]
  issuerRef: {{ .issuerRef | default (dict "name" "larch-ca") | toJson }}
{{- if and $rest.tls (eq $rest.issuer "cert-manager") }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{ merge (dict "name" "larch-public") $metadata | toJson }}
spec:
  secretName: {{ $rest.secret | quote }}
  dnsNames: [{{ $rest.host | quote }}]
  issuerRef: {{ .issuerRef | default (dict "name" "larch-ca") | toJson }}
{{- end }}
{{- end }}
{{- end }}
