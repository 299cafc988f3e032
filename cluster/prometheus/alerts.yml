# docs/monitoring.md has a runbook entry for each alert. Test changes with: promtool test rules alerts.test.yml
groups:
  - name: dcbm-service
    rules:
      - alert: DcbmDown
        expr: up{job="dcbm"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: DcbmServerErrors
        expr: >
          sum by (instance, model) (rate(dcbm_requests_total{status="500"}[5m]))
          / sum by (instance, model) (rate(dcbm_requests_total[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} fail."

      - alert: DcbmOverloaded
        expr: >
          sum by (instance) (rate(dcbm_requests_total{status="503", route=~"predict.*|other"}[5m]))
          / sum by (instance) (rate(dcbm_requests_total{route=~"predict.*|other"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of image requests are refused."

      - alert: DcbmSlowPredictions
        expr: >
          histogram_quantile(0.95,
            sum by (instance, model, le) (rate(dcbm_request_duration_seconds_bucket{route="predict"}[5m]))) > 1.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One prediction in 20 by {{ $labels.model }} takes over 1.5 s."

      - alert: DcbmSlowCorrections
        expr: >
          histogram_quantile(0.95,
            sum by (instance, model, le) (rate(dcbm_request_duration_seconds_bucket{route="intervene"}[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One correction in 20 of {{ $labels.model }} takes over 100 ms."

      - alert: DcbmProductionNotLoaded
        expr: dcbm_production_not_loaded > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The production version of {{ $labels.model }} cannot be loaded."

      - alert: DcbmWorkspaceUnreachable
        expr: dcbm_workspace_unreachable > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its workspace."

      - alert: DcbmSavesFailing
        expr: increase(dcbm_workspace_errors_total{operation="write"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its workspace."

  - name: dcbm-model-health
    rules:
      # No `for` on these two: the tests behind them allow for chance, however long they run.
      - alert: DcbmDrift
        expr: dcbm_shifted == 1
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} of the images for {{ $labels.model }}@{{ $labels.version }} has shifted."

      - alert: DcbmPromiseBroken
        expr: dcbm_promise_broken == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}@{{ $labels.version }} breaks its {{ $labels.kind }} for {{ $labels.name }}."

      - alert: DcbmUnfamiliarImages
        expr: >
          increase(dcbm_unfamiliar_total[6h])
          / (sum without (label) (increase(dcbm_predictions_total[6h])) >= 50) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of images are unfamiliar to {{ $labels.model }}@{{ $labels.version }}."

      - alert: DcbmUnexplainedAnswers
        expr: >
          increase(dcbm_unexplained_total[6h])
          / (sum without (label) (increase(dcbm_predictions_total[6h])) >= 100)
          > dcbm_validation_unexplained_ratio + 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Concepts leave {{ $value | humanizePercentage }} of the answers of {{ $labels.model }}@{{ $labels.version }} unexplained."
