apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge, namespace: edge }
spec:
  gatewayClassName: any
  tls: {backend: {clientCertificateRef: {name: cert}}}
  listeners:
    - {name: raw, protocol: TLS, port: 443, hostname: '*.b.test', tls: {mode: Passthrough }, allowedRoutes: {namespaces: {from: All }, kinds: [{kind: TLSRoute}]}}
    - {name: end, protocol: TLS, port: 443, hostname: a.test, tls: {mode: Terminate , certificateRefs: [{name: cert}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: TLSRoute
metadata: {name: one, namespace: edge, creationTimestamp: '2020-01-01T00:00:00Z' }
spec:
  parentRefs: [{name: edge, namespace: edge, sectionName: raw, port: 443}]
  hostnames: [ a.b.test ]
  rules:
    - backendRefs: [{name: app, namespace: edge, port: 443, weight: 2}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TLSRoute
metadata: {name: two, namespace: shop }
spec:
  parentRefs: [{name: edge, namespace: edge, sectionName: raw, port: 443}]
  hostnames: [ '*.test' ]
  rules:
    - backendRefs: [{name: app, namespace: edge, port: 443, weight: 2}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TLSRoute
metadata: {name: three, namespace: edge }
spec:
  parentRefs: [{name: edge, namespace: edge, sectionName: end, port: 443}]
  hostnames: [ a.test ]
  rules:
    - backendRefs: [{name: app, namespace: edge, port: 443, weight: 2}]
---
apiVersion: v1
kind: Service
metadata: {name: app, namespace: edge }
spec: {clusterIP: 192.0.2.1, ports: [{name: tls, port: 443}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: policy, namespace: edge }
spec:
  targetRefs: [{group: '', kind: Service, name: app, sectionName: tls}]
  validation:
    caCertificateRefs: [{group: '', kind: ConfigMap, name: ca}]
    hostname: app.test
    subjectAltNames: [{type: Hostname, hostname: app.test}, {type: URI, uri: 'spiffe://a.test/app'}]
---
apiVersion: v1
kind: Secret
metadata: {name: cert, namespace: edge }
type: kubernetes.io/tls
stringData: {tls.crt: $CERT , tls.key: $KEY }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ca, namespace: edge }
data: {ca.crt: $CA }
