apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: handclasp}
spec: {controllerName: handclasp.rs/gateway}
