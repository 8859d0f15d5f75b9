# Prometheus alert rules.
groups:
  - name: toposched
    rules:
      - alert: ToposchedNotGranting
        expr: absent(toposched_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No replica grants cards, so accelerator pods stay Pending."}
      - alert: ToposchedStaleData
        expr: toposched_data_age_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "toposched has had no news from the API server for {{ $value | humanizeDuration }}, so its page and metrics are out of date."}
      - alert: ToposchedNodesClosed
        expr: max by (reason) (toposched_closed_nodes{reason!="NotManaged"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} node(s) take no new pods, with the reason {{ $labels.reason }}. Their Events say more."}
      - alert: ToposchedInvalidConfigMap
        expr: toposched_invalid_configmap == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.name }} cannot be read. Its last good version is in force."}
      - alert: ToposchedRecoveryHalted
        expr: toposched_recovery_halted == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "So many nodes report faults that no pods are evicted for them."}
      - alert: ToposchedSlowHandOvers
        expr: histogram_quantile(0.9, sum by (le) (rate(toposched_hand_over_wait_seconds_bucket[10m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Binds wait over 10 s for device plugins."}
      - alert: ToposchedStaleFaultReports
        expr: toposched_stale_fault_reports > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.source }} has stopped reporting on {{ $value }} node(s)."}
      - alert: ToposchedFaultyCards
        expr: toposched_unavailable_cards{cause="fault"} > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Faults keep cards out of use ({{ $value }} in all). `toposched status` names them."}
      - alert: ToposchedPodsOnFaultyCards
        expr: toposched_pods_on_unavailable_cards{cause="fault"} > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Pods still run on faulty cards ({{ $value }} in all). `toposched doctor` names them."}
