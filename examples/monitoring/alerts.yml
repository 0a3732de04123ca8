# Prometheus alerts for the sidecar. Scrape each one at /_sidecar/metrics, in a job named reasoning-sidecar.
groups:
  - name: reasoning-sidecar
    rules:
      - alert: SidecarDown
        expr: up{job="reasoning-sidecar"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Check that the sidecar runs."

      - alert: SidecarEngineDown
        expr: sidecar_engine_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The engine behind {{ $labels.instance }} does not answer. Read the engine's log."

      - alert: SidecarRequestsFail
        expr: |
          sum by (instance) (rate(sidecar_requests_total{outcome=~"engine_error|sidecar_error"}[5m]))
            / sum by (instance) (rate(sidecar_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 2% of requests fail on {{ $labels.instance }}. Read `cause` in the sidecar's log."

      - alert: SidecarAnswersAreEmpty
        expr: |
          sum by (model) (rate(sidecar_requests_total{outcome="length_in_reasoning"}[15m]))
            / sum by (model) (rate(sidecar_requests_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of replies from {{ $labels.model }} have no answer. Add `default thinking_budget 80%`."

      - alert: SidecarToolCallsFail
        expr: |
          sum by (model) (rate(sidecar_requests_total{outcome=~"call_.+|required_call_missing"}[15m]))
            / sum by (model) (rate(sidecar_requests_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of replies from {{ $labels.model }} have a bad call. Look at one with --capture."

      - alert: SidecarRulesNotLoaded
        expr: sidecar_rules_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} ignores a broken edit. Its log names the line and the cause."

      - alert: SidecarRulesUnmet
        expr: sidecar_rules_unmet > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some rules have no effect on {{ $labels.instance }}. /_sidecar/status gives each one's cure."

      - alert: SidecarRulesDiffer
        expr: count by (job) (count by (job, rules) (sidecar_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sidecars of {{ $labels.job }} run different rules. Compare their hashes in sidecar_info."
