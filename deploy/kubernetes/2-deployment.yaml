# The Pods wait until their ticket keys exist:
#   handclasp ticket-keys create ticket.keys
#   kubectl --namespace handclasp create secret generic ticket-keys --from-file ticket.keys
apiVersion: apps/v1
kind: Deployment
metadata: {name: handclasp, namespace: handclasp}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector: {matchLabels: {app.kubernetes.io/name: handclasp}}
  template:
    metadata: {labels: {app.kubernetes.io/name: handclasp}}
    spec:
      serviceAccountName: handclasp
      # More than the delay and the drain together.
      terminationGracePeriodSeconds: 60
      # On OpenShift, remove the two numbers: it assigns its own.
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: handclasp}}
      containers:
        - name: handclasp
          # Your own build of ../Dockerfile.
          image: registry.example.com/handclasp:0.3.0
          args:
            - serve
            - --kubernetes
            # The Gateway to serve. Whoever can edit it decides who gets in.
            - --gateway-name=default/edge
            - --port-map=443=8443
            - --publish-service=handclasp/handclasp
            # For HTTPS listeners that lack the option `handclasp.rs/backend`. Their connections are closed.
            - --backend=builtin:refuse
            - --ticket-key-file=/tickets/ticket.keys
            # Balancers learn late that a Pod is going.
            - --shutdown-delay=10s
            - --drain-timeout=45s
            # Probes and metrics. /status answers on loopback only: reach it with `kubectl port-forward`.
            - --admin=0.0.0.0:9901
            - --log-format=json
          ports: [{name: tls, containerPort: 8443}, {name: admin, containerPort: 9901}]
          livenessProbe: {httpGet: {path: /healthz, port: admin}}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2}
          resources: {requests: {cpu: 100m, memory: 128Mi}}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: tickets, mountPath: /tickets, readOnly: true}]
      volumes:
        - {name: tickets, secret: {secretName: ticket-keys, defaultMode: 0440}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: handclasp, namespace: handclasp}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: handclasp}}
---
# One port for each that your Gateways use.
apiVersion: v1
kind: Service
metadata: {name: handclasp, namespace: handclasp}
spec:
  type: LoadBalancer
  # So that clients keep their addresses.
  externalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: handclasp}
  ports: [{name: tls, port: 443, targetPort: tls}]
