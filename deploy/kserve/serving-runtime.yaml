# Lets an InferenceService name `runtime: understory`. Put your own registry's image below.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: understory
spec:
  annotations:
    prometheus.kserve.io/port: "9464"
    prometheus.kserve.io/path: /metrics
  # None is chosen automatically, so other runtimes keep their services.
  supportedModelFormats:
    - {name: understory, autoSelect: false}
    - {name: xgboost, autoSelect: false}
    - {name: lightgbm, autoSelect: false}
    - {name: mlflow, autoSelect: false}
  protocolVersions: [v1, v2]
  containers:
    - name: kserve-container
      image: understory:local
      args:
        - serve
        - --models=/mnt/models
        - --name={{.Name}}
        - --http=0.0.0.0:8080
        - --metrics=0.0.0.0:9464
        - --listen=127.0.0.1:50051
      ports:
        - containerPort: 8080
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
