# The least that Fencepost needs, in the namespace that this is applied to.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fencepost
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fencepost
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fencepost
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fencepost
subjects:
  - kind: ServiceAccount
    name: fencepost
