# Prometheus alert rules for websub-hub. Scrape each node itself, not a load balancer, under the job name websub-hub.
#
# Each rule fires once for a hub, however many nodes it has. Counters and subscriptions are a node's own, so they are
# summed. Every node reports the same brokers and pending requests, so those are not.
groups:
  - name: websub-hub
    rules:
      - alert: WebSubHubDown
        expr: max by (job) (up{job="websub-hub"}) == 0 or absent(up{job="websub-hub"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No node of the hub answers.

      - alert: WebSubNodeDown
        expr: up{job="websub-hub"} == 0 and on (job) max by (job) (up) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer. The other nodes do its work."

      - alert: WebSubStoreDown
        expr: count by (job) (websub_store_up == 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} node(s) cannot reach the store."

      # A node that has lost the store repeats what it last knew, so it is left out.
      - alert: WebSubBrokerDown
        expr: max by (job, publisher) (websub_broker_connected and on (job, instance) websub_store_up == 1) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No connection to the broker of {{ $labels.publisher }}. `websub-hub check` says why."

      - alert: WebSubEventsLost
        expr: sum by (job) (increase(websub_gaps_total[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: A subscription lost undelivered events. See /ops/incidents?kind=gap.

      - alert: WebSubEventsMissed
        expr: sum by (job) (increase(websub_possible_gaps_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A publisher's events may not have reached the hub. See /ops/incidents?kind=missed.

      # Collections whose ids are text are checked once for each comparison, which can take longer.
      - alert: WebSubPublisherUnchecked
        expr: time() - max by (job, publisher) (websub_checked_through_timestamp_seconds) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The hub has not been able to check {{ $labels.publisher }} for a quarter of an hour. See /ops/publishers."

      - alert: WebSubDeletesHeld
        expr: max by (job, publisher) (websub_deletes_held) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Entities have vanished at {{ $labels.publisher }}, and no deletes are sent. See /ops/publishers."

      - alert: WebSubEventsRejected
        expr: sum by (job, reason) (increase(websub_events_rejected_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Events are rejected as {{ $labels.reason }}. See /ops/incidents?kind=rejected."

      - alert: WebSubEventsSetAside
        expr: sum by (job) (increase(websub_events_set_aside_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A callback could not take some events. See /ops/incidents?kind=set_aside.

      - alert: WebSubDeliveryLagging
        expr: max by (job) (websub_lag_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An event has waited over 15 minutes for a subscriber. See /console/subscriptions.

      - alert: WebSubSubscriptionsDisabled
        expr: sum by (job) (websub_subscriptions{state="disabled"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} subscription(s) are disabled. See /ops/subscriptions?state=disabled."

      - alert: WebSubRequestsPilingUp
        expr: max by (job) (websub_pending_requests) > 100
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} requests await verification. See /ops/requests?status=pending."

      - alert: WebSubCommitsSlow
        expr: histogram_quantile(0.9, sum by (job, le) (rate(websub_commit_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than a tenth of the commits take over a second. Look at the store's disk.
