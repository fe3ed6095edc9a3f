# A Secret, since [[publishers]] can hold passwords.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "hub.name" . }}-settings
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hub.selector" . | nindent 4 }}
data:
  settings.toml: {{ .Values.settingsFile | b64enc | quote }}
