# One file for every host. Each finds itself by its host name, and has root.pem, NAME.pem and
# NAME.key beside this file.
namespace: shop
hosts:
  app: 10.0.1.2
  db: 10.0.2.2
tests:
  - {to: "db:5432", only: [app]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  rules:
    - from: [{source: {serviceAccounts: [app]}}]
      to: [{operation: {ports: ["5432"]}}]
