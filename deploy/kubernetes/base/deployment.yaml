apiVersion: apps/v1
kind: Deployment
metadata:
  name: understory
spec:
  # The autoscaler owns the number of replicas.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  # Cluster DNS may cache for 30 s. Clients must be able to find a new pod before an old one goes.
  minReadySeconds: 35
  # Longer than the startup probe allows.
  progressDeadlineSeconds: 900
  selector:
    matchLabels:
      app.kubernetes.io/name: understory
  template:
    metadata:
      labels:
        app.kubernetes.io/name: understory
    spec:
      # --linger and --drain, and five seconds to exit.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/arch: amd64
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: understory
      # Not a second spread constraint: the scheduler ignores both on nodes that have no zone.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: understory
      containers:
        - name: understory
          image: understory:local
          args:
            - serve
            - --models=/models
            - --listen=0.0.0.0:50051
            - --http=0.0.0.0:8080
            - --health=0.0.0.0:50052
            - --metrics=0.0.0.0:9464
            - --linger=5
            - --drain=20
            - --max-connection-age=60
            # The server divides its memory limit itself. Smaller requests leave more of it for work.
            - --max-queue-mib=64
            - --max-request-mib=32
          ports:
            - name: grpc
              containerPort: 50051
            - name: http
              containerPort: 8080
            - name: health
              containerPort: 50052
            - name: metrics
              containerPort: 9464
          # The kubelet's gRPC probes cannot speak TLS, so they use the health-only port.
          startupProbe:
            grpc:
              port: 50052
              service: readiness
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            grpc:
              port: 50052
              service: readiness
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            grpc:
              port: 50052
              service: liveness
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
            # The CPU limit sets the number of compute threads.
            limits:
              cpu: "2"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
