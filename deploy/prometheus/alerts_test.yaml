# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'spoor_events_received_total{instance="a"}', values: 0+1000x180}
      - {series: 'spoor_events_rejected_total{instance="a",reason="wrong_clock"}', values: 0+50x180}
      - {series: 'spoor_events_rejected_total{instance="a",reason="malformed"}', values: 0+1x180}
      - {series: 'spoor_consumer_lag_records{topic="stuck",partition="0"}', values: 200000+1000x180}
      - {series: 'spoor_consumer_lag_records{topic="catching-up",partition="0"}', values: 900000-1000x180}
      - {series: 'spoor_consumer_lag_known{instance="a",topic="unreachable",partition="0"}', values: 1x10 0x170}
      - {series: 'spoor_consumer_lag_known{instance="a",topic="rebalancing",partition="0"}', values: 1x29 0 1x150}
      - {series: 'spoor_maintenance_backlog_batches{instance="stalled"}', values: 1+10x180}
      - {series: 'spoor_maintenance_pass{instance="stalled"}', values: 7+0x180}
      - {series: 'spoor_maintenance_backlog_batches{instance="busy"}', values: 100+0x180}
      - {series: 'spoor_maintenance_pass{instance="busy"}', values: 7+1x180}
    alert_rule_test:
      - eval_time: 30m
        alertname: SpoorRejectsEvents
        exp_alerts:
          - exp_labels: {severity: warning, reason: wrong_clock}
            exp_annotations: {summary: "Over 1% of events are rejected as wrong_clock. Run spoor rejects list."}
      - eval_time: 30m
        alertname: SpoorConsumerFallsBehind
        exp_alerts:
          - exp_labels: {severity: page, topic: stuck}
            exp_annotations: {summary: "The lag on stuck is large and is not shrinking. Add consumers, or check the store."}
      - eval_time: 30m
        alertname: SpoorBrokerAway
        exp_alerts:
          - exp_labels: {severity: page, instance: a, topic: unreachable}
            exp_annotations: {summary: "a cannot read unreachable, and its lag is unknown. Check the brokers."}
      - eval_time: 150m
        alertname: SpoorMaintenanceStalls
        exp_alerts:
          - exp_labels: {severity: warning, instance: stalled}
            exp_annotations: {summary: "No maintenance run has started for two hours, despite a backlog. Queries slow down, and erased data is not purged."}
