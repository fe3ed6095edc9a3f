replicaCount: 2

image:
  # Where you have pushed the image that docker/Dockerfile builds.
  repository: websub-hub
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Any variable of settings.example.toml that is not secret. `websub-hub init URL --output -` finds the STA_ ones.
settings: {}
#  HUB_URL: https://hub.example.org/api/subscriptions
#  HUB_TRUSTED_PROXIES: 10.0.0.0/8
#  STA_ROOT_URL: https://sensors.example.org/FROST-Server
#  STA_MQTT_URL: mqtt://frost-server-mqtt:1883
#  STA_DISCOVERY: exists

# A settings file in TOML, for [[publishers]] and [[topics]].
settingsFile: ""

# A Secret whose keys are variables: HUB_OPS_TOKEN, HUB_SUBSCRIBE_TOKEN, HUB_SECRET_KEY, and POSTGRES_PASSWORD or
# DATABASE_URL. For a hub that is open to all, leave HUB_SUBSCRIBE_TOKEN out: an empty one stops the start.
existingSecret: websub-hub

# Leave host empty if the Secret has DATABASE_URL. The hub does not start without one of the two.
postgres:
  host: ""
  port: 5432
  database: websub
  user: websub

service:
  type: ClusterIP
  port: 4000

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

probes:
  # /readyz fails while no broker is connected. With /healthz, subscribers can renew during such an outage too.
  readinessPath: /readyz
  # A migration runs before the first answer.
  startupSeconds: 600

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # The key in existingSecret that has a token for /metrics. One with the scope ops:read is enough.
  tokenKey: HUB_OPS_TOKEN

resources:
  requests:
    cpu: 200m
    memory: 256Mi
  limits:
    memory: 1Gi

# For certificates, and for secrets that a NAME_FILE setting names.
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
