# All that benchyard needs in its namespace:  kubectl apply --namespace NAMESPACE -f role.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: benchyard
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create]
  - apiGroups: [""]
    resources: [services]
    verbs: [create, list, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: benchyard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: benchyard
subjects:
  # Whoever runs benchyard. For a person: {kind: User, name: alice}
  - kind: ServiceAccount
    name: benchyard
