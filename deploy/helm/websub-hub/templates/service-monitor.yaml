{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "hub.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # That makes the job websub-hub, which the alert rules expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "hub.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials:
          name: {{ .Values.existingSecret | quote }}
          key: {{ .Values.serviceMonitor.tokenKey | quote }}
{{- end }}
