# A mesh for LOCAL_XDS_PATH, in ztunnel's notation.
workloads:
  - uid: db-0
    name: db-0
    namespace: shop
    serviceAccount: db
    trustDomain: cluster.local
    node: n1
    workloadIps: [10.1.0.5]
    protocol: HBONE
    services:
      shop/db.shop.svc.cluster.local: {5432: 5432}
services:
  - name: db
    namespace: shop
    hostname: db.shop.svc.cluster.local
    vips: [/10.9.0.1]
    ports: {5432: 5432}
policies:
  - name: db-clients
    namespace: shop
    scope: Namespace
    action: Allow
    dryRun: false
    rules:
      - - - principals: [!Exact cluster.local/ns/shop/sa/cart]
            destinationPorts: [5432]
