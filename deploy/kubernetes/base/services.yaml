# One address, which balances connections and not calls.
apiVersion: v1
kind: Service
metadata:
  name: understory
spec:
  selector:
    app.kubernetes.io/name: understory
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: grpc
    - name: http
      port: 8080
      targetPort: http
---
# The address of every ready pod, for clients and proxies that balance each call.
apiVersion: v1
kind: Service
metadata:
  name: understory-headless
  labels:
    app.kubernetes.io/component: replicas
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: understory
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: grpc
    - name: http
      port: 8080
      targetPort: http
    - name: metrics
      port: 9464
      targetPort: metrics
