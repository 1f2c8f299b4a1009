{{/* Short enough for the longest suffix to fit in a Service's 63 characters. */}}
{{- define "worldserve.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-worldserve") (contains "worldserve" .Release.Name) -}}
{{- $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "worldserve.secret" -}}
{{- .Values.access.existingSecret | default (include "worldserve.name" .) -}}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "worldserve.labels" -}}
app.kubernetes.io/name: worldserve
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "worldserve.metadata" -}}
name: {{ include "worldserve.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "worldserve.labels" . | nindent 2 }}
{{- end }}

{{/* What the pods of both Deployments share. Takes (list $ COMPONENT). */}}
{{- define "worldserve.pod" -}}
{{- $values := (first .).Values -}}
{{- $own := get $values (last .) -}}
# A Service named worldserve would otherwise set WORLDSERVE_PORT to a URL.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "worldserve.labels" . | nindent 8 }}
{{- end }}

{{- define "worldserve.container" -}}
image: {{ required "set image to your build of deploy/docker/Dockerfile" .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
lifecycle:
  preStop:
    exec: {command: [sleep, {{ .Values.unlistSeconds | quote }}]}
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
{{- end }}

{{- define "worldserve.access" -}}
{{- if .Values.access.open -}}
- {name: WORLDSERVE_OPEN_ACCESS, value: "true"}
- {name: WORLDSERVE_TRUSTED_PROXY, value: {{ join " " .Values.access.trustedProxies | quote }}}
{{- else -}}
- name: WORLDSERVE_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "worldserve.secret" . | quote }}, key: token}
{{- end }}
{{- end }}

{{/* The matchers that pick this release's replicas out of a shared Prometheus. */}}
{{- define "worldserve.matchers" -}}
job="{{ include "worldserve.name" . }}-replicas", namespace="{{ .Release.Namespace }}"
{{- end }}
