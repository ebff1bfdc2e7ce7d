# All that `handclasp serve --kubernetes` does in a cluster. The tests run it with exactly this.
apiVersion: v1
kind: ServiceAccount
metadata: {name: handclasp, namespace: handclasp}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: handclasp}
rules:
  - apiGroups: [""]
    resources: [namespaces, services]
    verbs: [list, watch]
  # It lists and watches only their metadata, and gets those that are referred to. RBAC cannot tell the two apart.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [backendtlspolicies, gatewayclasses, gateways, listenersets, referencegrants, tlsroutes]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [backendtlspolicies/status, gatewayclasses/status, gateways/status, listenersets/status, tlsroutes/status]
    verbs: [patch]
  # The rest is used only where these CRDs exist: Gateway API v1alpha1, and OpenShift.
  - apiGroups: [networking.x-k8s.io]
    resources: [gatewayclasses, gateways, httproutes]
    verbs: [list, watch]
  - apiGroups: [networking.x-k8s.io]
    resources: [gatewayclasses/status, gateways/status, httproutes/status]
    verbs: [patch]
  - apiGroups: [config.openshift.io]
    resources: [apiservers]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: handclasp}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: handclasp}
subjects: [{kind: ServiceAccount, name: handclasp, namespace: handclasp}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: handclasp, namespace: handclasp}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: handclasp, namespace: handclasp}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: handclasp}
subjects: [{kind: ServiceAccount, name: handclasp, namespace: handclasp}]
