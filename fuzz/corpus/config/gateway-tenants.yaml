apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge, namespace: edge }
spec:
  gatewayClassName: any
  allowedListeners: {namespaces: {from: Selector, selector: {matchLabels: {team: shop}, matchExpressions: [{key: team, operator: In, values: [shop]}]}}}
  tls:
    frontend:
      default: {validation: {caCertificateRefs: [{group: '', kind: ConfigMap, name: ca}], mode: AllowValidOnly }}
      perPort:
        - {port: 8443, tls: {validation: {caCertificateRefs: [{group: '', kind: ConfigMap, name: ca}], mode: AllowInsecureFallback }}}
  listeners:
    - {name: web, protocol: HTTPS, port: 443, hostname: '*.b.test', tls: {certificateRefs: [{name: cert}]}}
    - {name: other, protocol: HTTPS, port: 8443, tls: {certificateRefs: [{name: cert, namespace: shop}]}}
    - {name: plain, protocol: HTTP, port: 80}
---
apiVersion: gateway.networking.k8s.io/v1
kind: ListenerSet
metadata: {name: set, namespace: shop, creationTimestamp: '2020-01-01T00:00:00Z' }
spec:
  parentRef: {name: edge, namespace: edge}
  listeners:
    - {name: shop, protocol: HTTPS, port: 443, hostname: a.b.test, tls: {certificateRefs: [{name: cert}]}}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {team: shop}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: ReferenceGrant
metadata: {name: grant, namespace: shop }
spec:
  from: [{group: gateway.networking.k8s.io, kind: Gateway, namespace: edge}]
  to: [{group: '', kind: Secret, name: cert}]
---
apiVersion: v1
kind: Secret
metadata: {name: cert, namespace: edge }
type: kubernetes.io/tls
stringData: {tls.crt: $CERT , tls.key: $KEY }
---
apiVersion: v1
kind: Secret
metadata: {name: cert, namespace: shop }
type: kubernetes.io/tls
stringData: {tls.crt: $CERT , tls.key: $KEY }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ca, namespace: edge }
data: {ca.crt: $CA }
