# What each model has seen in the last 30 minutes. Counters are summed over replicas before
# anything is divided, since an average of the replicas' own shares or indexes would be wrong.
groups:
  - name: understory-model
    rules:
      - record: version:understory_watched_rows:increase30m
        expr: sum by (namespace, model, version) (increase(understory_watched_rows_total[30m]))

      - record: column:understory_missing:ratio30m
        expr: |
          sum by (namespace, model, version, column) (increase(understory_column_missing_total[30m]))
          / ignoring (column) group_left () (version:understory_watched_rows:increase30m > 0)

      - record: column:understory_unseen:ratio30m
        expr: |
          sum by (namespace, model, version, column) (increase(understory_column_unseen_total[30m]))
          / ignoring (column) group_left () (version:understory_watched_rows:increase30m > 0)

      - record: column:understory_contribution:mean30m
        expr: |
          sum by (namespace, model, version, column) (increase(understory_column_contribution_total[30m]))
          / ignoring (column) group_left ()
          (sum by (namespace, model, version) (increase(understory_watched_explanations_total[30m])) > 0)

      - record: bin:understory_rows:increase30m
        expr: sum by (namespace, model, version, column, bin) (increase(understory_column_bin_rows_total[30m]))

      - record: bin:understory_rows:ratio30m
        expr: |
          bin:understory_rows:increase30m
          / ignoring (bin) group_left () (sum without (bin) (bin:understory_rows:increase30m) > 0)

      - record: bin:understory_training_rows:ratio
        expr: max by (namespace, model, version, column, bin) (understory_column_bin_training_share)

      # The population stability index. The floor keeps an empty bin's term finite. Chance alone
      # gives about (bins - 1) / rows, so under 1,000 rows there is no figure.
      - record: column:understory_drift:psi30m
        expr: |
          sum without (bin) (
            (clamp_min(bin:understory_rows:ratio30m, 0.0001) - clamp_min(bin:understory_training_rows:ratio, 0.0001))
            * ln(clamp_min(bin:understory_rows:ratio30m, 0.0001) / clamp_min(bin:understory_training_rows:ratio, 0.0001))
          )
          and ignoring (column) version:understory_watched_rows:increase30m >= 1000

  - name: understory-service
    rules:
      - record: model:understory_rejected:increase30m
        expr: |
          sum by (namespace, model) (increase(understory_requests_total{
            code=~"NOT_FOUND|INVALID_ARGUMENT|UNAUTHENTICATED|PERMISSION_DENIED|FAILED_PRECONDITION|OUT_OF_RANGE|RESOURCE_EXHAUSTED"
          }[30m]))

      # Calls that failed, or that brought rows. A client may describe a model before each try.
      - record: model:understory_judged:increase30m
        expr: |
          sum by (namespace, model) (
            increase(understory_requests_total{code!="OK"}[30m])
            or increase(understory_requests_total{method=~"(Predict|Explain|Transform|WhatIf|Recourse)(Stream)?|Summarize|Fit|ModelInfer"}[30m])
          )
