# Further values for Istio's ztunnel chart. They mount the mesh's configuration, so that hboned
# follows its outboundTrafficPolicy. With a revision, the ConfigMap is istio-REVISION.
volumes:
  - name: mesh-config
    configMap: {name: istio}
volumeMounts:
  - {name: mesh-config, mountPath: /etc/istio/config}
