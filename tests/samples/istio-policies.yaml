# Documents whose translation is held equal to istiod's. record_policies.py writes what istiod makes
# of them to istio-policies.json. Each case has the namespace "shop", unless an object names another,
# and these workloads.
workloads:
  - {name: db, namespace: shop, labels: {app: db, tier: data}}
  - {name: cache, namespace: shop, labels: {app: cache, tier: data}}
  - {name: far, namespace: other, labels: {app: db}}

cases:
  allow nothing:
    - {kind: AuthorizationPolicy, spec: {}}
  allow all:
    - {kind: AuthorizationPolicy, spec: {rules: [{}]}}
  deny all:
    - {kind: AuthorizationPolicy, spec: {action: DENY, rules: [{}]}}
  selectors:
    - {kind: AuthorizationPolicy, spec: {selector: {matchLabels: {app: db}}}}
    - {kind: AuthorizationPolicy, spec: {selector: {matchLabels: {tier: data}}}}
    - {kind: AuthorizationPolicy, spec: {selector: {matchLabels: {tier: data, app: cache}}}}
    - {kind: AuthorizationPolicy, spec: {selector: {matchLabels: {app: nobody}}}}
  root namespace:
    - {kind: AuthorizationPolicy, metadata: {namespace: istio-system}, spec: {rules: [{}]}}
    - {kind: AuthorizationPolicy, metadata: {namespace: istio-system}, spec: {selector: {matchLabels: {app: db}}}}
  principals and their wildcards:
    - kind: AuthorizationPolicy
      spec:
        rules:
          - from:
              - source:
                  principals: [cluster.local/ns/shop/sa/cart, "cluster.local/ns/shop/*", "*/sa/admin", "*"]
                  notPrincipals: [cluster.local/ns/shop/sa/ads, "*-test"]
  namespaces and their wildcards:
    - kind: AuthorizationPolicy
      spec:
        action: DENY
        rules:
          - from: [{source: {namespaces: [dev, "team-*", "*-ci", "*"], notNamespaces: [shop]}}]
  service accounts:
    - kind: AuthorizationPolicy
      spec:
        rules:
          - from: [{source: {serviceAccounts: [cart, other/far], notServiceAccounts: [shop/ads]}}]
  addresses:
    - kind: AuthorizationPolicy
      spec:
        rules:
          - from:
              - source:
                  ipBlocks: [10.1.2.3, 10.2.0.0/16, 10.3.4.5/8, "fd00::1", "fd00:1::/64", 0.0.0.0/0]
                  notIpBlocks: [10.2.9.0/24]
  several sources, operations and rules:
    - kind: AuthorizationPolicy
      spec:
        action: ALLOW
        rules:
          - from: [{source: {namespaces: [shop]}}, {source: {ipBlocks: [10.9.0.0/16], principals: ["*"]}}]
            to: [{operation: {ports: ["5432", "80"]}}, {operation: {notPorts: ["1", "65535"]}}]
          - to: [{operation: {ports: ["9090"]}}]
  conditions:
    - kind: AuthorizationPolicy
      spec:
        rules:
          - from: [{source: {namespaces: [shop]}}]
            when:
              - {key: source.ip, values: [10.0.0.0/8], notValues: [10.1.1.1]}
              - {key: source.namespace, values: ["sh*"]}
              - {key: source.principal, notValues: ["*/sa/ads"]}
              - {key: destination.ip, values: [10.2.0.0/16], notValues: ["fd00::/8"]}
              - {key: destination.port, values: ["80"], notValues: ["81"]}
  dry runs:
    - {kind: AuthorizationPolicy, metadata: {annotations: {istio.io/dry-run: "true"}}, spec: {}}
    - {kind: AuthorizationPolicy, metadata: {annotations: {istio.io/dry-run: "false"}}, spec: {}}
    - kind: AuthorizationPolicy
      metadata: {annotations: {istio.io/dry-run: "1"}}
      spec: {selector: {matchLabels: {app: db}}, action: DENY, rules: [{}]}
  HTTP in an ALLOW:
    - kind: AuthorizationPolicy
      spec:
        rules:
          - to: [{operation: {methods: [GET], ports: ["80"]}}, {operation: {ports: ["81"]}}]
          - to: [{operation: {ports: ["82"]}}]
          - from: [{source: {requestPrincipals: ["*"]}}]
          - from: [{source: {remoteIpBlocks: [10.0.0.0/8]}}]
          - when: [{key: "request.headers[x]", values: [a]}]
  HTTP beside TCP in a DENY:
    - kind: AuthorizationPolicy
      spec:
        action: DENY
        rules:
          - to: [{operation: {paths: [/admin], ports: ["80"]}}]
            from: [{source: {notRequestPrincipals: ["*"], namespaces: [dev]}}]
  HTTP alone in a DENY:
    - kind: AuthorizationPolicy
      spec:
        action: DENY
        rules:
          - to: [{operation: {notHosts: [a.example]}}]
          - from: [{source: {namespaces: [dev]}}]
            when: [{key: connection.sni, values: [a.example]}]
  conditions that istiod leaves to a waypoint:
    - {kind: AuthorizationPolicy, spec: {rules: [{when: [{key: source.serviceAccount, values: [shop/cart]}]}]}}
    - {kind: AuthorizationPolicy, spec: {rules: [{when: [{key: source.trustDomain, values: [cluster.local]}]}]}}
    - {kind: AuthorizationPolicy, spec: {action: DENY, rules: [{when: [{key: remote.ip, values: [10.0.0.1]}]}]}}
  for a waypoint:
    - {kind: AuthorizationPolicy, spec: {targetRefs: [{group: "", kind: Service, name: db}], rules: [{}]}}
    - {kind: AuthorizationPolicy, spec: {action: AUDIT, rules: [{}]}}
    - {kind: AuthorizationPolicy, spec: {action: CUSTOM, provider: {name: other}, rules: [{}]}}

  strict mesh:
    - &strict-mesh {kind: PeerAuthentication, metadata: {namespace: istio-system}, spec: {mtls: {mode: STRICT}}}
  strict namespace:
    - &strict-namespace {kind: PeerAuthentication, spec: {mtls: {mode: STRICT}}}
  permissive namespace in a strict mesh:
    - *strict-mesh
    - {kind: PeerAuthentication, spec: {mtls: {mode: PERMISSIVE}}}
  unset namespace in a strict mesh:
    - *strict-mesh
    - {kind: PeerAuthentication, spec: {}}
  strict workload:
    - {kind: PeerAuthentication, spec: {selector: &db {matchLabels: {app: db}}, mtls: {mode: STRICT}}}
  disabled workload in a strict namespace:
    - *strict-namespace
    - {kind: PeerAuthentication, spec: {selector: *db, mtls: {mode: DISABLE}}}
  selector in the root namespace:
    - {kind: PeerAuthentication, metadata: {namespace: istio-system}, spec: {selector: *db, mtls: {mode: STRICT}}}
  lenient ports of a strict workload:
    - kind: PeerAuthentication
      spec:
        selector: *db
        mtls: {mode: STRICT}
        portLevelMtls: {"80": {mode: PERMISSIVE}, "81": {mode: DISABLE}, "82": {mode: STRICT}, "83": {mode: UNSET}}
  strict ports of a strict workload:
    - {kind: PeerAuthentication, spec: {selector: *db, mtls: {mode: STRICT}, portLevelMtls: {"80": {mode: STRICT}}}}
  strict ports of a permissive workload:
    - &strict-ports
      kind: PeerAuthentication
      spec:
        selector: *db
        mtls: {mode: PERMISSIVE}
        portLevelMtls: {"80": {mode: STRICT}, "81": {mode: PERMISSIVE}, "82": {mode: STRICT}}
  strict ports of a permissive workload in a strict namespace:
    - *strict-namespace
    - *strict-ports
  strict port alone:
    - {kind: PeerAuthentication, spec: {selector: *db, portLevelMtls: {"80": {mode: STRICT}}}}
  permissive port in a strict namespace:
    - *strict-namespace
    - &permissive-port {kind: PeerAuthentication, spec: {selector: *db, portLevelMtls: {"80": {mode: PERMISSIVE}}}}
  permissive port in a strict mesh:
    - *strict-mesh
    - *permissive-port
  permissive port alone:
    - *permissive-port
  disabled port in a strict namespace:
    - *strict-namespace
    - {kind: PeerAuthentication, spec: {selector: *db, portLevelMtls: {"80": {mode: DISABLE}}}}
  # In these two, istiod lists a policy that it never sends.
  strict ports of a permissive workload in a strict mesh:
    - *strict-mesh
    - *strict-ports
  permissive port in an unset namespace of a strict mesh:
    - *strict-mesh
    - {kind: PeerAuthentication, spec: {}}
    - *permissive-port
