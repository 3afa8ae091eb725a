# hboned without Helm, for a cluster that has istiod and istio-cni in ambient mode. Set the image.
# The names are ztunnel's: istiod lets only that account ask for the certificates of a node's pods,
# and istioctl looks for that DaemonSet.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ztunnel
  namespace: istio-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ztunnel
  namespace: istio-system
spec:
  selector:
    matchLabels: {app: ztunnel}
  # The new pod starts beside the old one, and takes over its connections.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app: ztunnel
        istio.io/dataplane-mode: none
        sidecar.istio.io/inject: "false"
      annotations:
        prometheus.io/port: "15020"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: ztunnel
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 30
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: istio-proxy
          image: registry.example.com/hboned:0.1.0
          args: [proxy, ztunnel]
          ports:
            - {name: ztunnel-stats, containerPort: 15020}
          readinessProbe:
            httpGet: {port: 15021, path: /healthz/ready}
          resources:
            requests: {cpu: 200m, memory: 512Mi}
          securityContext:
            runAsUser: 0
            runAsGroup: 1337
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - SYS_ADMIN # to make sockets in the pods' network namespaces
                - NET_ADMIN # to mark them, and to dial from a client's address
          env:
            - {name: XDS_ADDRESS, value: "istiod.istio-system.svc:15012"}
            - {name: CA_ADDRESS, value: "istiod.istio-system.svc:15012"}
            - {name: ISTIO_META_CLUSTER_ID, value: Kubernetes}
            - {name: ISTIO_META_ENABLE_HBONE, value: "true"}
            - {name: TERMINATION_GRACE_PERIOD_SECONDS, value: "30"}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: INSTANCE_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: SERVICE_ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
            - {name: ZTUNNEL_CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
          volumeMounts:
            - {name: roots, mountPath: /var/run/secrets/istio}
            - {name: token, mountPath: /var/run/secrets/tokens}
            - {name: sockets, mountPath: /var/run/ztunnel}
      volumes:
        - name: roots
          configMap: {name: istio-ca-root-cert}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: istio-token, audience: istio-ca, expirationSeconds: 43200}
        # Holds istio-cni's socket, and the one on which a successor takes over.
        - name: sockets
          hostPath: {path: /var/run/ztunnel, type: DirectoryOrCreate}
