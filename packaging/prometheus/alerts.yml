# Alert rules for capsync. They expect the scrape job "capsync", and work with
# per_instance_metrics off. Pool rules sum over daemons, since each reports only
# the instances that it owns: add a label such as your datacenter's to each
# "by" and "on" if one Prometheus scrapes several.
groups:
  - name: capsync
    rules:
      - alert: CapsyncPoolExhausted
        # Unknown capacity may be room, and a failed health check is no matter of capacity.
        expr: |
          sum by (service) (capsync_service_instances{verdict="INSUFFICIENT_HEADROOM", reason!="health_check_failed"}) > 0
          unless on (service)
          sum by (service) (capsync_service_instances{verdict!="INSUFFICIENT_HEADROOM"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No live instance of {{ $labels.service }} has enough headroom. Add capacity or shed load.

      - alert: CapsyncCapacityUnknown
        # An instance with no probe is unknown whenever it is idle, so those are subtracted. CapsyncNoReports covers a broken feed.
        expr: sum by (service) (capsync_service_instances{verdict="LIVENESS_ONLY"} or -capsync_service_unreported_instances) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: capsync can't read the capacity of {{ $value }} of the instances of {{ $labels.service }}. "capsync status" says why.

      - alert: CapsyncNoReports
        # Quiet while any daemon hears of the service.
        expr: min by (service) (capsync_service_reports_silent) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No reports are arriving for {{ $labels.service }}. If it has traffic, check what sends them. "capsync status" counts those that are ignored.

      - alert: CapsyncBypassed
        expr: sum by (service) (capsync_service_bypassed_instances) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Traffic still reaches {{ $value }} of the withheld instances of {{ $labels.service }}. A client ignores the registry, or keeps its answers too long.

      - alert: CapsyncBudgetRunningOut
        # Grants stop at the reserve. The last hour's pace must reach that before the budget renews, or it is there already.
        # So that one busy hour of a month is no alarm, a quarter must be spent, and more than the window's share so far.
        expr: |
          capsync_budget_remaining
            + clamp_max(deriv(capsync_budget_remaining[1h]), 0) * (capsync_budget_renewal_timestamp_seconds - time())
            < capsync_budget_reserve + 0.01 * capsync_budget_limit
          and
          (capsync_budget_remaining - capsync_budget_reserve) / (capsync_budget_limit - capsync_budget_reserve)
            < clamp_max((capsync_budget_renewal_timestamp_seconds - time()) / capsync_budget_window_seconds, 0.75)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The budget {{ $labels.quota }} of {{ $labels.service }} will run out before it renews. Raise its limit or spend less. "capsync status" says what is left.

      - alert: CapsyncDown
        expr: up{job="capsync"} == 0 or capsync_loop_responsive == 0 or absent(up{job="capsync"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: capsync is down or stuck on {{ or $labels.instance "every host" }}, so routing no longer follows capacity.

      - alert: CapsyncRegistryNotReady
        expr: capsync_registry_ready == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: capsync {{ $labels.instance }} can't watch or write {{ $labels.registry }}. /readyz says why.

      - alert: CapsyncReloadFailed
        expr: capsync_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: capsync {{ $labels.instance }} refused its new config, and will not start with it. Run "capsync validate".

  # For consul_exporter. Use it in place of a rule that fires on any failing
  # check: a critical capsync check is capsync at work, not an outage.
  - name: consul-without-capsync
    rules:
      - alert: ConsulServiceCheckCritical
        expr: consul_health_service_status{status="critical", check!~"capsync:.*"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Check {{ $labels.check }} of {{ $labels.service_id }} on {{ $labels.node }} is critical.
