apiVersion: 1

providers:
  - name: dcbm
    folder: dcbm
    type: file
    options:
      path: /etc/grafana/dashboards
