global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Any address of a service gives the sums over all its replicas. List one for each service, or counts will double.
  - job_name: dcbm
    static_configs:
      - targets: ["127.0.0.1:8000"]
    # For a service with a token, keep it in a file beside this one:
    # authorization: {credentials_file: token}

  # `dcbm sweep --metrics 9464` answers here while it runs. No alert fires when it does not.
  - job_name: dcbm-sweep
    static_configs:
      - targets: ["127.0.0.1:9464"]

# To be told of alerts, name your Alertmanager:
# alerting: {alertmanagers: [{static_configs: [{targets: ["127.0.0.1:9093"]}]}]}
