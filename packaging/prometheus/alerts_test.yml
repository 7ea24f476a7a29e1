rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a pool is exhausted when no daemon has an instance that may have room
    interval: 1m
    input_series:
      - {series: 'capsync_service_instances{instance="a", service="full", verdict="INSUFFICIENT_HEADROOM", reason="last_resort"}', values: 1x9}
      - {series: 'capsync_service_instances{instance="b", service="full", verdict="INSUFFICIENT_HEADROOM", reason="throttled"}', values: 2x9}
      - {series: 'capsync_service_instances{instance="a", service="spread", verdict="INSUFFICIENT_HEADROOM", reason="low_headroom"}', values: 1x9}
      - {series: 'capsync_service_instances{instance="b", service="spread", verdict="CAPACITY_VERIFIED", reason="headroom_ok"}', values: 1x9}
      - {series: 'capsync_service_instances{instance="a", service="dead", verdict="INSUFFICIENT_HEADROOM", reason="health_check_failed"}', values: 1x9}
    alert_rule_test:
      - {alertname: CapsyncPoolExhausted, eval_time: 1m}
      - alertname: CapsyncPoolExhausted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, service: full}
            exp_annotations: {summary: No live instance of full has enough headroom. Add capacity or shed load.}

  - name: capacity must stay unknown for a while, and not because an instance with no probe is idle
    interval: 1m
    input_series:
      - {series: 'capsync_service_instances{service="api", verdict="LIVENESS_ONLY"}', values: 3x20}
      - {series: 'capsync_service_unreported_instances{service="api"}', values: 1x20}
      - {series: 'capsync_service_instances{service="idle", verdict="LIVENESS_ONLY"}', values: 2x20}
      - {series: 'capsync_service_unreported_instances{service="idle"}', values: 2x20}
      - {series: 'capsync_service_instances{service="starting", verdict="LIVENESS_ONLY"}', values: 1 1 stale}
      - {series: 'capsync_service_instances{service="fine", verdict="CAPACITY_VERIFIED"}', values: 1x20}
    alert_rule_test:
      - alertname: CapsyncCapacityUnknown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, service: api}
            exp_annotations: {summary: capsync can't read the capacity of 2 of the instances of api. "capsync status" says why.}

  - name: no daemon has had reports for a while
    interval: 1m
    input_series:
      - {series: 'capsync_service_reports_silent{instance="a", service="silent"}', values: 1x15}
      - {series: 'capsync_service_reports_silent{instance="a", service="spread"}', values: 1x15}
      - {series: 'capsync_service_reports_silent{instance="b", service="spread"}', values: 0x15}
      - {series: 'capsync_service_reports_silent{instance="a", service="lull"}', values: 1x5 0x10}
    alert_rule_test:
      - {alertname: CapsyncNoReports, eval_time: 5m}
      - alertname: CapsyncNoReports
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, service: silent}
            exp_annotations: {summary: 'No reports are arriving for silent. If it has traffic, check what sends them. "capsync status" counts those that are ignored.'}

  - name: traffic keeps reaching withheld instances
    interval: 1m
    input_series:
      - {series: 'capsync_service_bypassed_instances{instance="a", service="api"}', values: 1x5}
      - {series: 'capsync_service_bypassed_instances{instance="b", service="api"}', values: 2x5}
      - {series: 'capsync_service_bypassed_instances{instance="a", service="once"}', values: 1 0x4}
    alert_rule_test:
      - {alertname: CapsyncBypassed, eval_time: 1m}
      - alertname: CapsyncBypassed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, service: api}
            exp_annotations: {summary: 'Traffic still reaches 3 of the withheld instances of api. A client ignores the registry, or keeps its answers too long.'}

  - name: a budget that won't last until it renews
    interval: 1m
    input_series:
      # These renew at noon of a day's window: one spends 60 an hour, one 12, and one has stopped at its reserve.
      - {series: 'capsync_budget_remaining{service="runaway", quota="usd"}', values: 500-1x130}
      - {series: 'capsync_budget_limit{service="runaway", quota="usd"}', values: 1000x130}
      - {series: 'capsync_budget_reserve{service="runaway", quota="usd"}', values: 100x130}
      - {series: 'capsync_budget_window_seconds{service="runaway", quota="usd"}', values: 86400x130}
      - {series: 'capsync_budget_renewal_timestamp_seconds{service="runaway", quota="usd"}', values: 43200x130}
      - {series: 'capsync_budget_remaining{service="lasting", quota="usd"}', values: 480-0.2x130}
      - {series: 'capsync_budget_limit{service="lasting", quota="usd"}', values: 1000x130}
      - {series: 'capsync_budget_reserve{service="lasting", quota="usd"}', values: 100x130}
      - {series: 'capsync_budget_window_seconds{service="lasting", quota="usd"}', values: 86400x130}
      - {series: 'capsync_budget_renewal_timestamp_seconds{service="lasting", quota="usd"}', values: 43200x130}
      - {series: 'capsync_budget_remaining{service="spent", quota="usd"}', values: 103x130}
      - {series: 'capsync_budget_limit{service="spent", quota="usd"}', values: 1000x130}
      - {series: 'capsync_budget_reserve{service="spent", quota="usd"}', values: 100x130}
      - {series: 'capsync_budget_window_seconds{service="spent", quota="usd"}', values: 86400x130}
      - {series: 'capsync_budget_renewal_timestamp_seconds{service="spent", quota="usd"}', values: 43200x130}
      # A busy hour at the start of a month, and one in a month that is well behind its budget.
      - {series: 'capsync_budget_remaining{service="early", quota="usd"}', values: 1000-1x130}
      - {series: 'capsync_budget_limit{service="early", quota="usd"}', values: 1000x130}
      - {series: 'capsync_budget_reserve{service="early", quota="usd"}', values: 100x130}
      - {series: 'capsync_budget_window_seconds{service="early", quota="usd"}', values: 2592000x130}
      - {series: 'capsync_budget_renewal_timestamp_seconds{service="early", quota="usd"}', values: 2592000x130}
      - {series: 'capsync_budget_remaining{service="thrifty", quota="usd"}', values: 700-0.5x130}
      - {series: 'capsync_budget_limit{service="thrifty", quota="usd"}', values: 1000x130}
      - {series: 'capsync_budget_reserve{service="thrifty", quota="usd"}', values: 100x130}
      - {series: 'capsync_budget_window_seconds{service="thrifty", quota="usd"}', values: 2592000x130}
      - {series: 'capsync_budget_renewal_timestamp_seconds{service="thrifty", quota="usd"}', values: 864000x130}
      # A sliding window that gives back as much as is spent.
      - {series: 'capsync_budget_remaining{service="steady", quota="usd"}', values: 400x130}
      - {series: 'capsync_budget_limit{service="steady", quota="usd"}', values: 1000x130}
      - {series: 'capsync_budget_reserve{service="steady", quota="usd"}', values: 100x130}
      - {series: 'capsync_budget_window_seconds{service="steady", quota="usd"}', values: 86400x130}
      - {series: 'capsync_budget_renewal_timestamp_seconds{service="steady", quota="usd"}', values: 86400+60x130}
    alert_rule_test:
      - {alertname: CapsyncBudgetRunningOut, eval_time: 5m}
      - alertname: CapsyncBudgetRunningOut
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, service: runaway, quota: usd}
            exp_annotations: {summary: 'The budget usd of runaway will run out before it renews. Raise its limit or spend less. "capsync status" says what is left.'}
          - exp_labels: {severity: warning, service: spent, quota: usd}
            exp_annotations: {summary: 'The budget usd of spent will run out before it renews. Raise its limit or spend less. "capsync status" says what is left.'}

  - name: a daemon that is down or stuck
    interval: 1m
    input_series:
      - {series: 'up{job="capsync", instance="down"}', values: 0x5}
      - {series: 'up{job="capsync", instance="stuck"}', values: 1x5}
      - {series: 'capsync_loop_responsive{job="capsync", instance="stuck"}', values: 0x5}
      - {series: 'up{job="capsync", instance="fine"}', values: 1x5}
      - {series: 'capsync_loop_responsive{job="capsync", instance="fine"}', values: 1x5}
      - {series: 'up{job="other", instance="other"}', values: 0x5}
    alert_rule_test:
      - alertname: CapsyncDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: capsync, instance: down}
            exp_annotations: {summary: "capsync is down or stuck on down, so routing no longer follows capacity."}
          - exp_labels: {severity: critical, job: capsync, instance: stuck}
            exp_annotations: {summary: "capsync is down or stuck on stuck, so routing no longer follows capacity."}

  - name: no daemon is left to scrape
    alert_rule_test:
      - alertname: CapsyncDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: capsync}
            exp_annotations: {summary: "capsync is down or stuck on every host, so routing no longer follows capacity."}

  - name: a registry that is not ready, and a refused reload
    interval: 1m
    input_series:
      - {series: 'capsync_registry_ready{instance="a", registry="consul"}', values: 0x9}
      - {series: 'capsync_registry_ready{instance="a", registry="etcd"}', values: 1x9}
      - {series: 'capsync_config_last_reload_successful{instance="a"}', values: 1x9}
      - {series: 'capsync_config_last_reload_successful{instance="b"}', values: 0x9}
    alert_rule_test:
      - alertname: CapsyncRegistryNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, registry: consul}
            exp_annotations: {summary: capsync a can't watch or write consul. /readyz says why.}
      - alertname: CapsyncReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: 'capsync b refused its new config, and will not start with it. Run "capsync validate".'}

  - name: Consul's health rule leaves capsync's checks out
    interval: 1m
    input_series:
      - {series: 'consul_health_service_status{check="capsync:api-1", node="n1", service_id="api-1", status="critical"}', values: 1x5}
      - {series: 'consul_health_service_status{check="service:api-1", node="n1", service_id="api-1", status="critical"}', values: 0x5}
      - {series: 'consul_health_service_status{check="service:api-1", node="n1", service_id="api-1", status="passing"}', values: 1x5}
      - {series: 'consul_health_service_status{check="service:api-2", node="n1", service_id="api-2", status="critical"}', values: 1x5}
    alert_rule_test:
      - alertname: ConsulServiceCheckCritical
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, check: "service:api-2", node: n1, service_id: api-2, status: critical}
            exp_annotations: {summary: "Check service:api-2 of api-2 on n1 is critical."}
