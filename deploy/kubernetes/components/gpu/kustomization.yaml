# One NVIDIA GPU for each replica. Needs NVIDIA's device plugin and driver 580 or later.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # A pod that cannot use its GPU exits and says why, so it never goes ready on the CPU.
  - target:
      kind: Deployment
      name: understory
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --device=cuda
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: understory
      spec:
        replicas: 2
        # A surge would wait for a spare GPU.
        strategy:
          rollingUpdate:
            maxSurge: 0
            maxUnavailable: 1
        template:
          spec:
            tolerations:
              - key: nvidia.com/gpu
                operator: Exists
                effect: NoSchedule
            containers:
              - name: understory
                resources:
                  requests:
                    cpu: "2"
                    memory: 8Gi
                  limits:
                    cpu: "4"
                    memory: 8Gi
                    nvidia.com/gpu: "1"
  # CPU use says little about how busy a GPU is.
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: understory
