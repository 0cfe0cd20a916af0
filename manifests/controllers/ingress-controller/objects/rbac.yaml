apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hawser
rules:
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch, patch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}
  # It asks for each Secret that an Ingress names by that name. RBAC cannot say so.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # Its UID identifies the cluster.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hawser
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hawser-ingress-controller]
    verbs: [get, list, watch, update]
  # The record of load balancers. A server-side apply names it, so this create can be limited too.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [hawser-load-balancers]
    verbs: [list, watch, create, patch]
