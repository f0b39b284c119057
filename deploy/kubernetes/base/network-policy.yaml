# Calls may come from this namespace, and from any labelled understory-client=true. The server
# opens no connections of its own. A policy never blocks the kubelet's probes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: understory
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: understory
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              understory-client: "true"
      ports:
        - port: grpc
        - port: http
