# Build deploy/docker/Dockerfile, push it, and name it here: REGISTRY/NAME:TAG.
image: ""
imagePullSecrets: []

access:
  # A Secret with the key `token`. Without one, the first install generates a token.
  existingSecret: ""
  # Lets anyone play, with no token.
  open: false
  # With open access, each visitor's address is limited. These networks are believed about it, and
  # are not limited themselves, so they must hold the ingress and the gateways. Narrow them to your
  # pods' network if visitors can come from a private one.
  trustedProxies: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, "fc00::/7"]

# The servers, one GPU each.
replicas:
  count: 2
  # A hub id, a bundled world, or a folder on one of `volumes`.
  model: flappy-mini
  # cuda fails at start-up without a GPU. cpu asks for none.
  device: cuda
  gpuResource: nvidia.com/gpu
  # For downloading and compiling, before Kubernetes gives up on a pod.
  startupSeconds: 1800
  # For clients to take their saves when a pod is told to go.
  graceSeconds: 10
  # A surge needs a spare GPU. With none to be had, use maxSurge 0 and maxUnavailable 1.
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # Volume sources. Empty ones are emptyDirs, so each new pod downloads and compiles again.
  modelCache: {}
  compileCache: {}
  # Needs `monitoring`, and prometheus-adapter with prometheus-adapter.yaml.
  autoscaling:
    enabled: false
    min: 2
    max: 8
    # Of capacity, counting the line. The rest takes in a lost replica's players, and newcomers while a pod starts.
    targetPercent: 70
  # No CPU limit: throttling makes frames late.
  resources:
    requests: {cpu: "3", memory: 8Gi}
  # As in a container. Every flag is a variable: {name: WORLDSERVE_TURN_SECONDS, value: "300"}.
  env: []
  volumeMounts: []
  # As in a pod.
  volumes: []
  nodeSelector: {}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  runtimeClassName: ""

# The page and its WebSockets. They need no GPU, and hold no state.
gateways:
  count: 2
  # The HOST:PORT of an HTTP/2 balancer in front of the replicas. Empty: straight to each in turn.
  server: ""
  autoscaling:
    enabled: false
    min: 2
    max: 8
    # Of the CPU request. A gateway can use one core.
    targetPercent: 50
  resources:
    requests: {cpu: "1", memory: 256Mi}
  env: []
  nodeSelector: {}
  tolerations: []

# How long a pod that is told to go serves on, while balancers stop choosing it.
unlistSeconds: 5

# One host name for the page and for gRPC. Without a host, nothing is reachable from outside.
ingress:
  host: ""
  tlsSecret: ""
  className: ""
  pageAnnotations: {}
  # The controller must speak HTTP/2 to the replicas, and limit neither a stream's length nor its
  # size: nginx counts all of a session's inputs as one body. Other controllers ignore these.
  grpcAnnotations:
    nginx.ingress.kubernetes.io/backend-protocol: GRPC
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.org/client-max-body-size: "0"

# A ServiceMonitor and a PrometheusRule for the Prometheus Operator, and the dashboard as a
# ConfigMap for Grafana's sidecar.
monitoring:
  enabled: false
  # What your Prometheus selects them by, such as {release: kube-prometheus-stack}.
  labels: {}
