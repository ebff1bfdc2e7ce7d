apiVersion: v1
kind: Namespace
metadata:
  name: handclasp
  labels: {pod-security.kubernetes.io/enforce: restricted}
