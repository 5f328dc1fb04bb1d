apiVersion: v1
kind: ServiceAccount
metadata:
  name: ractor-member
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ractor-member
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ractor-member
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ractor-member
subjects:
  # With no namespace, this means the binding's own.
  - kind: ServiceAccount
    name: ractor-member
