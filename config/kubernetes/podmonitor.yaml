# For the Prometheus Operator. It fits both the chart and daemonset.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: hboned
  namespace: istio-system
spec:
  selector:
    matchLabels: {app: ztunnel}
  podMetricsEndpoints:
    - port: ztunnel-stats
      path: /metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
