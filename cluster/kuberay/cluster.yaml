# A CPU head and up to eight GPU workers, for KubeRay 1.6 or later. docs/clusters.md shows how to make the secret
# `dcbm`, which holds Ray's token, DCBM_WORKSPACE and the keys to it.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: dcbm
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token, secretName: dcbm}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0", num-gpus: "0"}  # the head runs the driver, and no trials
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
              - {name: NVIDIA_VISIBLE_DEVICES, value: void}  # the image would show it every GPU of its node
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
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
              resources:
                requests: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
