# For `promtool test rules`. Each test has two nodes, a and b, and lists every alert that fires, with how often.
rule_files:
  - ../docker/alerts.yml
evaluation_interval: 1m

tests:
  - name: one node down is a warning, and all of them one critical alert
    interval: 1m
    input_series:
      - { series: 'up{job="websub-hub", instance="a"}', values: 1x10 0x10 }
      - { series: 'up{job="websub-hub", instance="b"}', values: 1 0x20 }
    promql_expr_test:
      - expr: &firing count by (alertname, instance, publisher, reason) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="WebSubNodeDown", instance="b"}', value: 1 }
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="WebSubHubDown"}', value: 1 }

  - name: a hub that is not scraped is down
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="WebSubHubDown"}', value: 1 }

  - name: a broker is down once, whatever a node without the store remembers
    interval: 1m
    input_series:
      - { series: 'up{job="websub-hub", instance="a"}', values: 1x60 }
      - { series: 'websub_store_up{job="websub-hub", instance="a"}', values: 1x20 }
      - { series: 'websub_store_up{job="websub-hub", instance="b"}', values: 1x5 0x15 }
      - { series: 'websub_broker_connected{job="websub-hub", instance="a", publisher="air"}', values: 1 0 1x8 0x10 }
      - { series: 'websub_broker_connected{job="websub-hub", instance="b", publisher="air"}', values: 1 0 1x18 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - { labels: '{alertname="WebSubStoreDown"}', value: 1 }
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="WebSubStoreDown"}', value: 1 }
          - { labels: '{alertname="WebSubBrokerDown", publisher="air"}', value: 1 }

  - name: incidents on any node fire at once and then clear, and a restart is none
    interval: 1m
    input_series:
      - { series: 'up{job="websub-hub", instance="a"}', values: 1x60 }
      - { series: 'websub_gaps_total{job="websub-hub", instance="a"}', values: 3 3 0x40 }
      - { series: 'websub_gaps_total{job="websub-hub", instance="b"}', values: 0x5 1x40 }
      - { series: 'websub_possible_gaps_total{job="websub-hub", instance="a"}', values: 0x5 1x40 }
      - { series: 'websub_events_set_aside_total{job="websub-hub", instance="b"}', values: 0x5 1x40 }
      - { series: 'websub_events_rejected_total{job="websub-hub", instance="a", reason="not_json"}', values: 0x5 1x40 }
      - { series: 'websub_events_rejected_total{job="websub-hub", instance="b", reason="not_json"}', values: 0x5 9x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="WebSubEventsLost"}', value: 1 }
          - { labels: '{alertname="WebSubEventsMissed"}', value: 1 }
          - { labels: '{alertname="WebSubEventsSetAside"}', value: 1 }
          - { labels: '{alertname="WebSubEventsRejected", reason="not_json"}', value: 1 }
      - expr: *firing
        eval_time: 30m
        exp_samples: []

  - name: lag and disabled subscriptions on one node are enough
    interval: 1m
    input_series:
      - { series: 'up{job="websub-hub", instance="a"}', values: 1x60 }
      - { series: 'websub_lag_seconds{job="websub-hub", instance="a"}', values: 0x30 }
      - { series: 'websub_lag_seconds{job="websub-hub", instance="b"}', values: 0+60x30 }
      - { series: 'websub_subscriptions{job="websub-hub", instance="a", state="disabled"}', values: 0x15 2x15 }
      - { series: 'websub_subscriptions{job="websub-hub", instance="b", state="disabled"}', values: 0x30 }
      - { series: 'websub_subscriptions{job="websub-hub", instance="b", state="active"}', values: 5x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 18m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="WebSubDeliveryLagging"}', value: 1 }
          - { labels: '{alertname="WebSubSubscriptionsDisabled"}', value: 1 }

  - name: pending requests are not counted once for each node
    interval: 1m
    input_series:
      - { series: 'up{job="websub-hub", instance="a"}', values: 1x60 }
      - { series: 'websub_pending_requests{job="websub-hub", instance="a"}', values: 60x15 200x15 }
      - { series: 'websub_pending_requests{job="websub-hub", instance="b"}', values: 60x15 200x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 28m
        exp_samples:
          - { labels: '{alertname="WebSubRequestsPilingUp"}', value: 1 }

  - name: commits are slow when they stay slow
    interval: 1m
    input_series:
      - { series: 'up{job="websub-hub", instance="a"}', values: 1x60 }
      - { series: 'websub_commit_duration_seconds_bucket{job="websub-hub", instance="a", le="1.0"}', values: 0+60x15 900x25 }
      - { series: 'websub_commit_duration_seconds_bucket{job="websub-hub", instance="a", le="5.0"}', values: 0+60x40 }
      - { series: 'websub_commit_duration_seconds_bucket{job="websub-hub", instance="a", le="+Inf"}', values: 0+60x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="WebSubCommitsSlow"}', value: 1 }

  - name: deletes that are held for more than a moment need an operator
    interval: 1m
    input_series:
      - { series: 'up{job="websub-hub", instance="a"}', values: 1x20 }
      - { series: 'websub_deletes_held{job="websub-hub", instance="a", publisher="city"}', values: 0x5 1x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="WebSubDeletesHeld", publisher="city"}', value: 1 }

  - name: a publisher is unchecked when no node shows a recent time
    interval: 1m
    input_series:
      - { series: 'up{job="websub-hub", instance="a"}', values: 1x60 }
      - { series: 'websub_checked_through_timestamp_seconds{job="websub-hub", instance="a", publisher="city"}', values: 0+60x20 1200x40 }
      - { series: 'websub_checked_through_timestamp_seconds{job="websub-hub", instance="b", publisher="city"}', values: 0x60 }
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="WebSubPublisherUnchecked", publisher="city"}', value: 1 }
