# Sweeps the dataset `birds` on the cluster of cluster.yaml, and promotes the winner if it passes the checks.
# If the job is cut short, delete it and apply it again: the sweep goes on from its stored trials.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dcbm-sweep
spec:
  entrypoint: dcbm sweep birds --trials 200 --promote
  clusterSelector: {ray.io/cluster: dcbm}
  submitterPodTemplate:
    metadata:
      labels: {app.kubernetes.io/part-of: dcbm}
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: CHANGE-ME/dcbm:0.3.0
          env:
            - name: RAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {name: dcbm, key: auth_token}}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
