# Lets benchyard list the nodes, for {hosts: each} and {hosts: pairs}:  kubectl apply -f nodes-role.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: benchyard-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: benchyard-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: benchyard-nodes
subjects:
  # Whoever runs benchyard. For a person: {kind: User, name: alice}
  - kind: ServiceAccount
    name: benchyard
    namespace: NAMESPACE
