# A part of each cloud whose firewall also has rules for Ingresses and for pods' ports.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: hawser-firewall-controller}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
      - op: add
        path: /rules/-
        value: {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
