# All that `handclasp serve --kubernetes` does in a cluster. The tests run it with exactly this.
apiVersion: v1
kind: ServiceAccount
metadata: {name: handclasp, namespace: handclasp}
---
# What it does in each namespace that it watches.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: handclasp}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  # It lists and watches only their metadata, and gets those that are referred to. RBAC cannot tell the two apart.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [backendtlspolicies, gateways, listenersets, referencegrants, tlsroutes]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [backendtlspolicies/status, gateways/status, listenersets/status, tlsroutes/status]
    verbs: [patch]
  # These are used only where the CRDs of Gateway API v1alpha1 exist.
  - apiGroups: [networking.x-k8s.io]
    resources: [gateways, httproutes]
    verbs: [list, watch]
  - apiGroups: [networking.x-k8s.io]
    resources: [gateways/status, httproutes/status]
    verbs: [patch]
---
# This grants it in every namespace. With --watch-namespace, put a RoleBinding in each of those in its place.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: handclasp}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: handclasp}
subjects: [{kind: ServiceAccount, name: handclasp, namespace: handclasp}]
---
# What has no namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: handclasp-classes}
rules:
  # Their labels decide where routes and ListenerSets may come from.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status]
    verbs: [patch]
  # For the finalizer that keeps a class in use from being deleted.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    resourceNames: [handclasp]
    verbs: [patch]
  # To warn of a Gateway API that is too old for client validation.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [gateways.gateway.networking.k8s.io]
    verbs: [list, watch]
  # The rest is used only where these CRDs exist: Gateway API v1alpha1, and OpenShift.
  - apiGroups: [networking.x-k8s.io]
    resources: [gatewayclasses]
    verbs: [list, watch]
  - apiGroups: [networking.x-k8s.io]
    resources: [gatewayclasses/status]
    verbs: [patch]
  - apiGroups: [config.openshift.io]
    resources: [apiservers]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: handclasp-classes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: handclasp-classes}
subjects: [{kind: ServiceAccount, name: handclasp, namespace: handclasp}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: handclasp, namespace: handclasp}
rules:
  # For --publish-service.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  # The Lease is named after the controller.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [handclasp-rs-gateway]
    verbs: [get, update]
  # RBAC cannot limit this verb to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: handclasp, namespace: handclasp}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: handclasp}
subjects: [{kind: ServiceAccount, name: handclasp, namespace: handclasp}]
