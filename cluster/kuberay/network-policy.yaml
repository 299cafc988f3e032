# Ray's ports admit only dcbm's own pods and KubeRay's operator. The service's port also admits this namespace.
# The label is not app.kubernetes.io/name, on which KubeRay's own Services select.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dcbm
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: dcbm}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: dcbm}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}, {port: 8000}]
    - from:
        - podSelector: {}
      ports: [{port: 8000}]
