apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ractor-singletons
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ractor-singletons
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ractor-singletons
subjects:
  # With no namespace, this means the binding's own.
  - kind: ServiceAccount
    name: ractor-member
