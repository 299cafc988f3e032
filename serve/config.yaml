# The service on a running Ray cluster:
#
#   serve deploy serve/config.yaml
#
# Start every node with DCBM_TOKEN in its environment. For Serve's fast data path, on Linux, add
# RAY_SERVE_THROUGHPUT_OPTIMIZED=1 and RAY_SERVE_ENABLE_HA_PROXY=1.
proxy_location: EveryNode

http_options:
  host: 0.0.0.0 # refused without DCBM_TOKEN, unless allow_unauthenticated is true
  port: 8000

applications:
  - name: dcbm
    route_prefix: /
    import_path: dcbm.serve.deployment:build
    args: # the options of `dcbm serve`; docs/serving.md lists them
      workspace: /mnt/dcbm-workspace # a folder that every node mounts, or s3://BUCKET/FOLDER
      models: [] # none: every model that is in production
      min_replicas: 1
      max_replicas: 4
      target_requests: 8
      upscale_delay_s: 10
      downscale_delay_s: 300
      max_queued_images: 64
      max_body_mb: 64
