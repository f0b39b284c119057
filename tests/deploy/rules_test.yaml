# For `promtool test rules`. Each alert is seen to fire, and to stay quiet on a near miss.
rule_files:
  - ../../deploy/prometheus/recording.yaml
  - ../../deploy/prometheus/alerts.yaml
evaluation_interval: 1m
group_eval_order: [understory-model, understory-service, understory-model-alerts, understory-service-alerts]
tests:
  - name: one replica goes, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="understory", instance="a"}', values: 0x30}
      - {series: 'up{job="understory", instance="b"}', values: 1x14 0x15}
    alert_rule_test:
      - {alertname: UnderstoryReplicaDown, eval_time: 9m}
      - alertname: UnderstoryReplicaDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: understory, instance: a}
            exp_annotations: {summary: a cannot be scraped.}
      - {alertname: UnderstoryDown, eval_time: 16m}
      - alertname: UnderstoryDown
        eval_time: 18m
        exp_alerts: &down
          - exp_labels: {severity: critical, job: understory}
            exp_annotations: {summary: No replica can be scraped.}

  - name: there are no targets at all
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="a"}', values: 1x5}
    alert_rule_test:
      - {alertname: UnderstoryDown, eval_time: 3m, exp_alerts: *down}

  - name: restarts
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="understory", instance="a"}', values: 1 2 3 4 4}
      - {series: 'process_start_time_seconds{job="understory", instance="b"}', values: 1 1 2 2 2}
      - {series: 'process_start_time_seconds{job="other", instance="c"}', values: 1 2 3 4 5}
    alert_rule_test:
      - alertname: UnderstoryRestarting
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: understory, instance: a}
            exp_annotations: {summary: a has restarted 3 times in 30 minutes.}

  - name: the server's failures count, and callers' mistakes do not
    interval: 1m
    input_series:
      - {series: 'understory_requests_total{model="credit", code="OK"}', values: 0+950x15}
      - {series: 'understory_requests_total{model="credit", code="INTERNAL"}', values: 0+20x15}
      - {series: 'understory_requests_total{model="credit", code="CANCELLED"}', values: 0+30x15}
      - {series: 'understory_requests_total{model="churn", code="INVALID_ARGUMENT"}', values: 0+995x15}
      - {series: 'understory_requests_total{model="churn", code="INTERNAL"}', values: 0+5x15}
    alert_rule_test:
      - alertname: UnderstoryFailingCalls
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, model: credit}
            exp_annotations: {summary: 5% of calls to credit fail or time out.}

  - name: calls that are all rejected page, and a few mistakes do not
    interval: 1m
    input_series:
      - {series: 'understory_requests_total{namespace="a", model="credit", method="Predict", code="INVALID_ARGUMENT"}', values: 0+10x60}
      - {series: 'understory_requests_total{namespace="a", model="credit", method="GetModel", code="OK"}', values: 0+20x60}
      - {series: 'understory_requests_total{namespace="a", model="churn", method="Predict", code="OK"}', values: 0+900x60}
      - {series: 'understory_requests_total{namespace="a", model="churn", method="Predict", code="INVALID_ARGUMENT"}', values: 0+100x60}
      - {series: 'understory_requests_total{namespace="a", method="Predict", code="NOT_FOUND"}', values: 0+10x60}
      - {series: 'understory_requests_total{namespace="b", method="Predict", code="NOT_FOUND"}', values: 0+1x60}
      - {series: 'understory_requests_total{namespace="c", method="Predict", code="UNAUTHENTICATED"}', values: 0+1x60}
      - {series: 'understory_requests_total{namespace="d", method="Predict", code="FAILED_PRECONDITION"}', values: 0+1x60}
      - {series: 'understory_requests_total{namespace="d", model="churn", method="Predict", code="OK"}', values: 0+9x60}
      - {series: 'understory_requests_total{namespace="idle", method="Predict", code="NOT_FOUND"}', values: 1x20 2x40}
    alert_rule_test:
      - alertname: UnderstoryRejectingCalls
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, model: credit}
            exp_annotations: {summary: 100% of calls to credit are rejected.}
          - exp_labels: {severity: critical, namespace: b}
            exp_annotations: {summary: 100% of calls reach no model.}
          - exp_labels: {severity: critical, namespace: c}
            exp_annotations: {summary: 100% of calls reach no model.}
          - exp_labels: {severity: critical, namespace: d}
            exp_annotations: {summary: 10% of calls reach no model.}

  - name: no replica is ready
    interval: 1m
    input_series:
      - {series: 'understory_ready{namespace="a", instance="a"}', values: 0x5}
      - {series: 'understory_ready{namespace="b", instance="b"}', values: 0x5}
      - {series: 'understory_ready{namespace="b", instance="c"}', values: 1x5}
    alert_rule_test:
      - alertname: UnderstoryNotReady
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a}
            exp_annotations: {summary: No replica is ready.}

  - name: refusals, in each namespace apart
    interval: 1m
    input_series:
      - {series: 'understory_requests_total{namespace="busy"}', values: 0+1000x15}
      - {series: 'understory_refusals_total{namespace="busy"}', values: 0+20x15}
      - {series: 'understory_requests_total{namespace="calm"}', values: 0+9000x15}
      - {series: 'understory_refusals_total{namespace="calm"}', values: 0+20x15}
    alert_rule_test:
      - alertname: UnderstoryOverloaded
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: busy}
            exp_annotations: {summary: 2% of calls are turned away because replicas are full.}

  - name: slow unary calls count, and long streams do not
    interval: 1m
    input_series:
      - {series: 'understory_request_duration_seconds_bucket{model="credit", method="Explain", le="0.25"}', values: 0+97x15}
      - {series: 'understory_request_duration_seconds_bucket{model="credit", method="Explain", le="1"}', values: 0+100x15}
      - {series: 'understory_request_duration_seconds_bucket{model="credit", method="Explain", le="+Inf"}', values: 0+100x15}
      - {series: 'understory_request_duration_seconds_bucket{model="churn", method="ExplainStream", le="1"}', values: 0x15}
      - {series: 'understory_request_duration_seconds_bucket{model="churn", method="ExplainStream", le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - alertname: UnderstorySlow
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, model: credit}
            exp_annotations: {summary: The slowest 1% of calls to credit take over 750ms.}

  - name: a version that one replica of two cannot load
    interval: 1m
    input_series:
      - {series: 'understory_build_info{instance="a", version="1.0"}', values: 1x20}
      - {series: 'understory_build_info{instance="b", version="1.0"}', values: 1x20}
      - {series: 'understory_model_info{instance="a", model="credit", version="1", device="cpu"}', values: 1x20}
      - {series: 'understory_model_info{instance="b", model="credit", version="1", device="gpu"}', values: 1x20}
      - {series: 'understory_model_info{instance="a", model="credit", version="2", device="cpu"}', values: 1x20}
      - {series: 'understory_model_broken{instance="b", model="credit", version="2"}', values: 1x20}
    alert_rule_test:
      - {alertname: UnderstoryModelBroken, eval_time: 4m}
      - alertname: UnderstoryModelBroken
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, model: credit, version: "2"}
            exp_annotations: {summary: "credit:2 does not load."}
      - {alertname: UnderstoryReplicasDisagree, eval_time: 14m}
      - alertname: UnderstoryReplicasDisagree
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, model: credit, version: "2"}
            exp_annotations: {summary: "Only some replicas serve credit:2."}

  - name: a label that cannot move
    interval: 1m
    input_series:
      - {series: 'understory_model_broken{model="credit", version="0"}', values: 1x10}
    alert_rule_test:
      - alertname: UnderstoryModelBroken
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, model: credit, version: "0"}
            exp_annotations: {summary: credit has a fault in its labels or its folder.}

  - name: a full disk under the decision log, which is then emptied
    interval: 1m
    input_series:
      - {series: 'understory_decision_log_failing{instance="a"}', values: 0 1 0}
    alert_rule_test:
      - alertname: UnderstoryDecisionLogFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a cannot write its decision log, and refuses calls."}
      - {alertname: UnderstoryDecisionLogFailing, eval_time: 2m}

  - name: GPU faults, one of them from before the first scrape
    interval: 1m
    input_series:
      - {series: 'understory_gpu_lost{instance="a"}', values: 0 0 1}
      - {series: 'understory_gpu_lost{instance="b"}', values: 0 0 0}
      - {series: 'understory_self_check_mismatches_total{instance="a", model="credit"}', values: 0 0 0}
      - {series: 'understory_self_check_mismatches_total{instance="b", model="credit"}', values: 1 1 1}
    alert_rule_test:
      - alertname: UnderstoryGpuLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a has left its GPU after a CUDA error.}
      - alertname: UnderstoryGpuMismatch
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, model: credit}
            exp_annotations: {summary: "On b the GPU's answers for credit differed from the CPU's."}

  # Each replica sees one half of "age", which is as in training once they are added. "debt" has
  # gone from 50:50 to 90:10, for a PSI of 0.4 ln 1.8 + 0.4 ln 5. "rare:1" has too few rows.
  - name: drift is of all replicas together, and needs enough rows
    interval: 1m
    input_series:
      - {series: 'understory_watched_rows_total{instance="a", model="credit", version="1"}', values: 0+100x50}
      - {series: 'understory_watched_rows_total{instance="b", model="credit", version="1"}', values: 0+100x50}
      - {series: 'understory_watched_rows_total{instance="a", model="rare", version="1"}', values: 0+10x50}
      - {series: 'understory_column_bin_rows_total{instance="a", model="credit", version="1", column="age", bin="low"}', values: 0+100x50}
      - {series: 'understory_column_bin_training_share{instance="a", model="credit", version="1", column="age", bin="low"}', values: 0.5x50}
      - {series: 'understory_column_bin_rows_total{instance="a", model="credit", version="1", column="age", bin="high"}', values: 0+0x50}
      - {series: 'understory_column_bin_training_share{instance="a", model="credit", version="1", column="age", bin="high"}', values: 0.5x50}
      - {series: 'understory_column_bin_rows_total{instance="b", model="credit", version="1", column="age", bin="low"}', values: 0+0x50}
      - {series: 'understory_column_bin_training_share{instance="b", model="credit", version="1", column="age", bin="low"}', values: 0.5x50}
      - {series: 'understory_column_bin_rows_total{instance="b", model="credit", version="1", column="age", bin="high"}', values: 0+100x50}
      - {series: 'understory_column_bin_training_share{instance="b", model="credit", version="1", column="age", bin="high"}', values: 0.5x50}
      - {series: 'understory_column_bin_rows_total{instance="a", model="credit", version="1", column="debt", bin="low"}', values: 0+90x50}
      - {series: 'understory_column_bin_training_share{instance="a", model="credit", version="1", column="debt", bin="low"}', values: 0.5x50}
      - {series: 'understory_column_bin_rows_total{instance="a", model="credit", version="1", column="debt", bin="high"}', values: 0+10x50}
      - {series: 'understory_column_bin_training_share{instance="a", model="credit", version="1", column="debt", bin="high"}', values: 0.5x50}
      - {series: 'understory_column_bin_rows_total{instance="a", model="credit", version="1", column="debt", bin="missing"}', values: 0+0x50}
      - {series: 'understory_column_bin_training_share{instance="a", model="credit", version="1", column="debt", bin="missing"}', values: 0x50}
      - {series: 'understory_column_bin_rows_total{instance="b", model="credit", version="1", column="debt", bin="low"}', values: 0+90x50}
      - {series: 'understory_column_bin_training_share{instance="b", model="credit", version="1", column="debt", bin="low"}', values: 0.5x50}
      - {series: 'understory_column_bin_rows_total{instance="b", model="credit", version="1", column="debt", bin="high"}', values: 0+10x50}
      - {series: 'understory_column_bin_training_share{instance="b", model="credit", version="1", column="debt", bin="high"}', values: 0.5x50}
      - {series: 'understory_column_bin_rows_total{instance="b", model="credit", version="1", column="debt", bin="missing"}', values: 0+0x50}
      - {series: 'understory_column_bin_training_share{instance="b", model="credit", version="1", column="debt", bin="missing"}', values: 0x50}
      - {series: 'understory_column_bin_rows_total{instance="a", model="rare", version="1", column="debt", bin="low"}', values: 0+10x50}
      - {series: 'understory_column_bin_training_share{instance="a", model="rare", version="1", column="debt", bin="low"}', values: 0.5x50}
      - {series: 'understory_column_bin_rows_total{instance="a", model="rare", version="1", column="debt", bin="high"}', values: 0+0x50}
      - {series: 'understory_column_bin_training_share{instance="a", model="rare", version="1", column="debt", bin="high"}', values: 0.5x50}
    alert_rule_test:
      - {alertname: UnderstoryColumnDrift, eval_time: 30m}
      - alertname: UnderstoryColumnDrift
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, model: credit, version: "1", column: debt}
            exp_annotations: {summary: "debt of credit:1 has drifted from training: PSI 0.88."}

  - name: missing values beyond training's, and unseen categories
    interval: 1m
    input_series:
      - {series: 'understory_watched_rows_total{model="credit", version="1"}', values: 0+1000x20}
      - {series: 'understory_watched_rows_total{model="rare", version="1"}', values: 0+10x20}
      - {series: 'understory_column_missing_total{model="credit", version="1", column="job"}', values: 0+300x20}
      - {series: 'understory_column_unseen_total{model="credit", version="1", column="job"}', values: 0+20x20}
      - {series: 'understory_column_bin_training_share{model="credit", version="1", column="job", bin="missing"}', values: 0.05x20}
      - {series: 'understory_column_missing_total{model="credit", version="1", column="city"}', values: 0+300x20}
      - {series: 'understory_column_unseen_total{model="credit", version="1", column="city"}', values: 0+80x20}
      - {series: 'understory_column_bin_training_share{model="credit", version="1", column="city", bin="missing"}', values: 0.25x20}
      - {series: 'understory_column_missing_total{model="rare", version="1", column="job"}', values: 0+5x20}
      - {series: 'understory_column_unseen_total{model="rare", version="1", column="job"}', values: 0+5x20}
      - {series: 'understory_column_bin_training_share{model="rare", version="1", column="job", bin="missing"}', values: 0x20}
    alert_rule_test:
      - alertname: UnderstoryMissingValues
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: credit, version: "1", column: job}
            exp_annotations: {summary: "job of credit:1 is missing in 25% more of the rows than in training."}
      - alertname: UnderstoryUnseenCategories
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: credit, version: "1", column: city}
            exp_annotations: {summary: "city of credit:1 has an unseen category in 8% of rows."}
