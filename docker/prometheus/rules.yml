# Written by docker/generate.py
groups:
- name: hoplane
  rules:
  - record: model:hoplane_predictions:rate5m
    expr: sum by (model) (rate(hoplane_request_duration_seconds_count[5m]) or rate(hoplane_errors_total{tier!="",code=~"overloaded|deadline_exceeded|abandoned|unavailable|out_of_device_memory|internal_error"}[5m]))
  - record: model:hoplane_predictions_in_time:rate5m
    expr: sum by (model) (rate(hoplane_request_duration_seconds_bucket{le="0.05"}[5m])) or 0 * model:hoplane_predictions:rate5m
  - record: model:hoplane_slo_bad:ratio_rate5m
    expr: 1 - model:hoplane_predictions_in_time:rate5m / (model:hoplane_predictions:rate5m > 0)
  - record: model:hoplane_slo_burn:ratio_rate5m
    expr: model:hoplane_slo_bad:ratio_rate5m / 0.01
  - record: model:hoplane_slo_bad:ratio_rate30m
    expr: 1 - sum_over_time(model:hoplane_predictions_in_time:rate5m[30m]) / (sum_over_time(model:hoplane_predictions:rate5m[30m]) > 0)
  - record: model:hoplane_slo_burn:ratio_rate30m
    expr: model:hoplane_slo_bad:ratio_rate30m / 0.01
  - record: model:hoplane_slo_bad:ratio_rate1h
    expr: 1 - sum_over_time(model:hoplane_predictions_in_time:rate5m[1h]) / (sum_over_time(model:hoplane_predictions:rate5m[1h]) > 0)
  - record: model:hoplane_slo_burn:ratio_rate1h
    expr: model:hoplane_slo_bad:ratio_rate1h / 0.01
  - record: model:hoplane_slo_bad:ratio_rate6h
    expr: 1 - sum_over_time(model:hoplane_predictions_in_time:rate5m[6h]) / (sum_over_time(model:hoplane_predictions:rate5m[6h]) > 0)
  - record: model:hoplane_slo_burn:ratio_rate6h
    expr: model:hoplane_slo_bad:ratio_rate6h / 0.01
  - record: model:hoplane_slo_bad:ratio_rate3d
    expr: 1 - sum_over_time(model:hoplane_predictions_in_time:rate5m[3d]) / (sum_over_time(model:hoplane_predictions:rate5m[3d]) > 0)
  - record: model:hoplane_slo_burn:ratio_rate3d
    expr: model:hoplane_slo_bad:ratio_rate3d / 0.01
  - record: model:hoplane_slo_bad:ratio_rate30d
    expr: 1 - sum_over_time(model:hoplane_predictions_in_time:rate5m[30d]) / (sum_over_time(model:hoplane_predictions:rate5m[30d]) > 0)
  - record: model:hoplane_slo_burn:ratio_rate30d
    expr: model:hoplane_slo_bad:ratio_rate30d / 0.01
  - alert: HoplaneBudgetBurnsFast
    expr: model:hoplane_slo_burn:ratio_rate1h > 14.4 and model:hoplane_slo_burn:ratio_rate5m > 14.4
    for: 2m
    labels:
      severity: page
    annotations:
      summary: Predictions of {{ $labels.model }} fail or take over 50 ms.
  - alert: HoplaneBudgetBurnsSteady
    expr: model:hoplane_slo_burn:ratio_rate6h > 6 and model:hoplane_slo_burn:ratio_rate30m > 6
    for: 2m
    labels:
      severity: page
    annotations:
      summary: Predictions of {{ $labels.model }} fail or take over 50 ms.
  - alert: HoplaneBudgetBurnsSlow
    expr: model:hoplane_slo_burn:ratio_rate3d > 1 and model:hoplane_slo_burn:ratio_rate6h > 1
    for: 2m
    labels:
      severity: ticket
    annotations:
      summary: Predictions of {{ $labels.model }} fail or take over 50 ms.
  - alert: HoplaneVariantDrifts
    expr: max by (model, variant) (hoplane_variant_drift_points) > 1
    for: 10m
    labels:
      severity: ticket
    annotations:
      summary: '{{ $labels.variant }} of {{ $labels.model }} disagrees more than it did.'
  - alert: HoplaneReplicaLags
    expr: hoplane_graph_staleness_seconds > 30
    for: 2m
    labels:
      severity: page
    annotations:
      summary: '{{ $labels.instance }} may be answering for {{ $labels.model }} from an old graph.'
  - alert: HoplaneDown
    expr: up{job="hoplane"} == 0
    for: 2m
    labels:
      severity: page
    annotations:
      summary: '{{ $labels.instance }} cannot be scraped.'
