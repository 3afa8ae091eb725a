# Values for Istio's ztunnel chart. The image is all that has to change:
#   helm upgrade --install ztunnel istio/ztunnel -n istio-system -f values.yaml --set image=IMAGE

# With a "/" in it, this is the whole name, and the chart's hub, tag and variant do not apply.
image: registry.example.com/hboned:0.1.0

# The chart's own default. Connections survive an upgrade only if the new pod starts beside the old.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 1
    maxUnavailable: 0

# Any variable of docs/configuration.md, such as HBONED_METRICS_MAX_SERIES: "20000".
env: {}
