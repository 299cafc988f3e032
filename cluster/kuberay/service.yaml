# Serves every model in production, on a cluster of its own, at http://dcbm-service-serve-svc:8000 inside the namespace.
# It reads DCBM_WORKSPACE and DCBM_TOKEN from the secret `dcbm`. Promotions reach it without a redeployment.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: dcbm-service
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: dcbm
        route_prefix: /
        import_path: dcbm.serve.deployment:build
        args: {min_replicas: 1, max_replicas: 4, gpus: 1}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token, secretName: dcbm}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: dcbm}
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: CHANGE-ME/dcbm:0.3.0
              envFrom: [{secretRef: {name: dcbm}}]
              env:
                - &fast-path {name: RAY_SERVE_THROUGHPUT_OPTIMIZED, value: "1"}
                - &proxy {name: RAY_SERVE_ENABLE_HA_PROXY, value: "1"}
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}  # the image would show it every GPU of its node
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          metadata:
            labels: {app.kubernetes.io/part-of: dcbm}
          spec:
            restartPolicy: Never
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: worker
                image: CHANGE-ME/dcbm:0.3.0
                envFrom: [{secretRef: {name: dcbm}}]
                env: [*fast-path, *proxy]
                resources:
                  requests: {cpu: "4", memory: 12Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 12Gi, nvidia.com/gpu: "1"}
