apiVersion: networking.x-k8s.io/v1alpha1
kind: Gateway
metadata: {name: edge, namespace: edge }
spec:
  listeners:
    - protocol: HTTPS
      port: 443
      tls: {certificateRef: {group: core, kind: Secret, name: cert}, routeOverride: {certificate: Allow }}
      routes: {kind: HTTPRoute, namespaces: {from: All }, selector: {matchLabels: {app: web}}}
---
apiVersion: networking.x-k8s.io/v1alpha1
kind: HTTPRoute
metadata: {name: web, namespace: edge, labels: {app: web} }
spec:
  gateways: {allow: FromList, gatewayRefs: [{name: edge, namespace: edge}]}
  hostnames: [ a.test ]
  tls: {certificateRef: {group: core, kind: Secret, name: cert}}
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Secret, metadata: {name: cert, namespace: edge}, type: kubernetes.io/tls, data: {tls.crt: AAAA}, stringData: {tls.crt: $CERT , tls.key: $KEY }}
