# These rules expect the scrape job to be named spoor.
groups:
  - name: spoor
    rules:
      - alert: SpoorDown
        expr: up{job="spoor"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. If it has keys, Prometheus needs one with the scope monitor."

      - alert: SpoorStoreAway
        expr: spoor_store_up == 0 or spoor_library_up == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store or its library. Run spoor doctor."

      - alert: SpoorRequestsFail
        expr: >
          sum by (instance) (rate(spoor_http_requests_total{code=~"5.."}[5m]))
          / sum by (instance) (rate(spoor_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} fails over 5% of requests: it is overloaded, or its store is slow."

      - alert: SpoorConsumerFallsBehind
        expr: sum by (topic) (spoor_consumer_lag_records) > 100000 and sum by (topic) (deriv(spoor_consumer_lag_records[10m])) >= 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "The lag on {{ $labels.topic }} is large and is not shrinking. Add consumers, or check the store."

      - alert: SpoorBrokerAway
        expr: min by (instance, topic) (spoor_consumer_lag_known) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot read {{ $labels.topic }}, and its lag is unknown. Check the brokers."

      - alert: SpoorSlowToBeVisible
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(spoor_visibility_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Events take over 5 s to become visible on {{ $labels.instance }}."

      - alert: SpoorRejectsEvents
        expr: sum by (reason) (rate(spoor_events_rejected_total[10m])) / scalar(sum(rate(spoor_events_received_total[10m]))) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of events are rejected as {{ $labels.reason }}. Run spoor rejects list."

      - alert: SpoorLocatesFewer
        expr: >
          sum(rate(spoor_events_located_total{source!="none"}[1h])) / sum(rate(spoor_events_stored_total[1h]))
          < 0.7 * sum(rate(spoor_events_located_total{source!="none"}[1h] offset 1d)) / sum(rate(spoor_events_stored_total[1h] offset 1d))
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Far fewer events have a position than at this time yesterday. Check the library and the senders."

      - alert: SpoorMaintenanceStalls
        expr: min_over_time(spoor_maintenance_backlog_batches[1h]) > 0 and changes(spoor_maintenance_pass[1h]) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No maintenance run has started for two hours, despite a backlog. Queries slow down, and erased data is not purged."

      - alert: SpoorRuleIsLeftOut
        expr: sum by (rule) (rate(spoor_alert_evaluations_skipped_total[10m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The rule {{ $labels.rule }} is over its budget, and is missing alerts. Narrow its windows."

      - alert: SpoorAlertsAreNotDelivered
        expr: >
          sum by (destination) (rate(spoor_alert_deliveries_total{outcome="failed"}[5m])) > 0
          unless sum by (destination) (rate(spoor_alert_deliveries_total{outcome="delivered"}[5m])) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "All deliveries fail to reach {{ $labels.destination }}. Run spoor alerts --undelivered."
