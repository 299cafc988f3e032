# In each case `bad` must fire the alert, and the near misses beside it must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: down, but not for one missed scrape
    interval: 1m
    input_series:
      - {series: 'up{job="dcbm", instance="bad"}', values: 1 0x5}
      - {series: 'up{job="dcbm", instance="blip"}', values: 1 1 1 1 0 1}
    alert_rule_test:
      - alertname: DcbmDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: dcbm, instance: bad}
            exp_annotations: {summary: bad cannot be scraped.}

  - name: our errors, but not the callers'
    interval: 1m
    input_series:
      - {series: 'dcbm_requests_total{model="bad", status="200"}', values: 0+95x10}
      - {series: 'dcbm_requests_total{model="bad", status="500"}', values: 0+5x10}
      - {series: 'dcbm_requests_total{model="fine", status="422"}', values: 0+500x10}
      - {series: 'dcbm_requests_total{model="fine", status="500"}', values: 0+1x10}
    alert_rule_test:
      - alertname: DcbmServerErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, model: bad}
            exp_annotations: {summary: 5% of requests to bad fail.}

  - name: overload, however many corrections get through, but not a burst
    interval: 1m
    input_series:
      - {series: 'dcbm_requests_total{instance="bad", route="predict", status="200"}', values: 0+80x15}
      - {series: 'dcbm_requests_total{instance="bad", route="predict", status="503"}', values: 0+20x15}
      - {series: 'dcbm_requests_total{instance="bad", route="intervene", status="200"}', values: 0+9000x15}
      - {series: 'dcbm_requests_total{instance="burst", route="predict", status="200"}', values: 0+80x15}
      - {series: 'dcbm_requests_total{instance="burst", route="predict", status="503"}', values: 0x11 100x3}
    alert_rule_test:
      - alertname: DcbmOverloaded
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: 20% of image requests are refused.}

  - name: slow predictions
    interval: 1m
    input_series:
      - {series: 'dcbm_request_duration_seconds_bucket{model="bad", route="predict", le="1.5"}', values: 0+80x20}
      - {series: 'dcbm_request_duration_seconds_bucket{model="bad", route="predict", le="5.0"}', values: 0+100x20}
      - {series: 'dcbm_request_duration_seconds_bucket{model="bad", route="predict", le="+Inf"}', values: 0+100x20}
      - {series: 'dcbm_request_duration_seconds_bucket{model="fine", route="predict", le="1.5"}', values: 0+97x20}
      - {series: 'dcbm_request_duration_seconds_bucket{model="fine", route="predict", le="5.0"}', values: 0+100x20}
      - {series: 'dcbm_request_duration_seconds_bucket{model="fine", route="predict", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: DcbmSlowPredictions
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: One prediction in 20 by bad takes over 1.5 s.}
      - {alertname: DcbmSlowCorrections, eval_time: 15m, exp_alerts: []}

  - name: slow corrections
    interval: 1m
    input_series:
      - {series: 'dcbm_request_duration_seconds_bucket{model="bad", route="intervene", le="0.1"}', values: 0+80x20}
      - {series: 'dcbm_request_duration_seconds_bucket{model="bad", route="intervene", le="0.5"}', values: 0+100x20}
      - {series: 'dcbm_request_duration_seconds_bucket{model="bad", route="intervene", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: DcbmSlowCorrections, eval_time: 5m, exp_alerts: []}
      - alertname: DcbmSlowCorrections
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: One correction in 20 of bad takes over 100 ms.}

  - name: a version that stays unloadable, but not one that loads at the second try
    interval: 1m
    input_series:
      - {series: 'dcbm_production_not_loaded{model="bad"}', values: 0 2x5}
      - {series: 'dcbm_production_not_loaded{model="fine"}', values: 0 0 0 0 1 0}
    alert_rule_test:
      - alertname: DcbmProductionNotLoaded
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, model: bad}
            exp_annotations: {summary: The production version of bad cannot be loaded.}

  - name: a shift or a broken promise, of its own kind only
    interval: 1m
    input_series:
      - {series: 'dcbm_shifted{model="bad", version="2", kind="look"}', values: 1x2}
      - {series: 'dcbm_shifted{model="bad", version="2", kind="mix"}', values: 0x2}
      - {series: 'dcbm_promise_broken{model="bad", version="2", kind="recall", name="ill"}', values: 1x2}
      - {series: 'dcbm_promise_broken{model="bad", version="2", kind="error_level", name="ill"}', values: 0x2}
    alert_rule_test:
      - alertname: DcbmDrift
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad, version: "2", kind: look}
            exp_annotations: {summary: The look of the images for bad@2 has shifted.}
      - alertname: DcbmPromiseBroken
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, model: bad, version: "2", kind: recall, name: ill}
            exp_annotations: {summary: bad@2 breaks its recall for ill.}

  - name: unfamiliar images, but not the usual few, nor in a trickle
    interval: 1m
    input_series:
      - {series: 'dcbm_predictions_total{model="bad", version="1", label="a"}', values: 0+5x30}
      - {series: 'dcbm_predictions_total{model="bad", version="1", label="b"}', values: 0+5x30}
      - {series: 'dcbm_unfamiliar_total{model="bad", version="1"}', values: 0+3x30}
      - {series: 'dcbm_predictions_total{model="fine", version="1", label="a"}', values: 0+100x30}
      - {series: 'dcbm_unfamiliar_total{model="fine", version="1"}', values: 0+1x30}
      - {series: 'dcbm_predictions_total{model="quiet", version="1", label="a"}', values: 0+1x30}
      - {series: 'dcbm_unfamiliar_total{model="quiet", version="1"}', values: 0+1x30}
    alert_rule_test:
      - alertname: DcbmUnfamiliarImages
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad, version: "1"}
            exp_annotations: {summary: 30% of images are unfamiliar to bad@1.}

  - name: unexplained answers, but not as many as on validation rows
    interval: 1m
    input_series:
      - {series: 'dcbm_predictions_total{model="bad", version="1", label="a"}', values: 0+10x30}
      - {series: 'dcbm_unexplained_total{model="bad", version="1"}', values: 0+4x30}
      - {series: 'dcbm_validation_unexplained_ratio{model="bad", version="1"}', values: 0.05x30}
      - {series: 'dcbm_predictions_total{model="fine", version="1", label="a"}', values: 0+10x30}
      - {series: 'dcbm_unexplained_total{model="fine", version="1"}', values: 0+4x30}
      - {series: 'dcbm_validation_unexplained_ratio{model="fine", version="1"}', values: 0.35x30}
    alert_rule_test:
      - alertname: DcbmUnexplainedAnswers
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad, version: "1"}
            exp_annotations: {summary: Concepts leave 40% of the answers of bad@1 unexplained.}

  - name: a lost workspace, but not a moment's silence; a failed save, but not a failed read
    interval: 15s
    input_series:
      - {series: 'dcbm_workspace_unreachable{instance="lost"}', values: 0 0 1x10}
      - {series: 'dcbm_workspace_unreachable{instance="fine"}', values: 0x7 1 0x4}
      - {series: 'dcbm_workspace_errors_total{instance="full", operation="write"}', values: 0x4 1x8}
      - {series: 'dcbm_workspace_errors_total{instance="fine", operation="write"}', values: 0x12}
      - {series: 'dcbm_workspace_errors_total{instance="fine", operation="read"}', values: 0x4 1x8}
    alert_rule_test:
      - alertname: DcbmWorkspaceUnreachable
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: lost}
            exp_annotations: {summary: lost cannot reach its workspace.}
      - alertname: DcbmSavesFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: full, operation: write}
            exp_annotations: {summary: full cannot write to its workspace.}
