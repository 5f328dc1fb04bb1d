# promtool test rules alerts.test.yaml. Each alert is checked just before it should fire, and when it should.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_view_age_seconds{namespace="shop",job="app",pod="a"}', values: 0+60x20}
      - {series: 'ractor_kube_view_age_seconds{namespace="shop",job="app",pod="b"}', values: 30x20}
    alert_rule_test:
      - {alertname: RactorViewStale, eval_time: 4m, exp_alerts: []}
      - alertname: RactorViewStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, pod: a, severity: warning}
            exp_annotations: {summary: "a cannot follow the API server. Its log says why."}
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_members{namespace="shop",job="app",pod="a",status="up"}', values: 0x20}
      - {series: 'ractor_kube_members{namespace="shop",job="app",pod="b",status="up"}', values: 1x4 0x15}
    alert_rule_test:
      - {alertname: RactorNoMemberUp, eval_time: 5m, exp_alerts: []}
      - alertname: RactorNoMemberUp
        eval_time: 6m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, severity: critical}
            exp_annotations: {summary: "No member is up, so no pod takes traffic from a Service. Run: kubectl ractor status -n shop"}
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_members{namespace="shop",job="app",status="down"}', values: 1x20}
      - {series: 'ractor_kube_members{namespace="shop",job="app",status="aside"}', values: 0 1 1 0x17}
      - {series: 'ractor_kube_members{namespace="shop",job="app",status="up"}', values: 3x20}
    alert_rule_test:
      - {alertname: RactorMemberOut, eval_time: 4m, exp_alerts: []}
      - alertname: RactorMemberOut
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, status: down, severity: warning}
            exp_annotations: {summary: "A member is down. Run: kubectl ractor status -n shop"}
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_singleton_held{namespace="shop",job="app",pod="a",singleton="boss"}', values: 1 1 0x18}
      - {series: 'ractor_kube_singleton_held{namespace="shop",job="app",pod="b",singleton="boss"}', values: 0 0 0 1 1 1 0x14}
    alert_rule_test:
      - {alertname: RactorSingletonMissing, eval_time: 7m, exp_alerts: []}
      - alertname: RactorSingletonMissing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, singleton: boss, severity: critical}
            exp_annotations: {summary: "No member runs the singleton boss. Run: kubectl ractor doctor -n shop"}
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_lease_lapses_total{namespace="shop",job="app",pod="a"}', values: 0x14 1 2 3 3}
    alert_rule_test:
      - {alertname: RactorLeaseLapses, eval_time: 16m, exp_alerts: []}
      - alertname: RactorLeaseLapses
        eval_time: 17m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, pod: a, severity: warning}
            exp_annotations: {summary: "a keeps losing its lease. Look for CPU throttling, blocked threads or packet loss."}
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_call_seconds_count{namespace="shop",job="app",kind="cart",outcome="ok"}', values: 0+100x30}
      - {series: 'ractor_kube_call_seconds_count{namespace="shop",job="app",kind="cart",outcome="no_host"}', values: 0+1x10 30+20x19}
    alert_rule_test:
      - {alertname: RactorCallsFailing, eval_time: 12m, exp_alerts: []}
      - alertname: RactorCallsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, kind: cart, severity: critical}
            exp_annotations: {summary: "Over 5% of the calls to cart fail. The label `outcome` says how."}
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_dead_letters_total{namespace="shop",job="app",kind="cart",reason="killed"}', values: 0x4 1x10}
    alert_rule_test:
      - {alertname: RactorDeadLetters, eval_time: 4m, exp_alerts: []}
      - alertname: RactorDeadLetters
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, kind: cart, reason: killed, severity: warning}
            exp_annotations: {summary: "Casts to cart were lost: killed."}
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_queued_bytes{namespace="shop",job="app",pod="a",queue="actors"}', values: 0+50000000x10}
      - {series: 'ractor_kube_queued_bytes{namespace="shop",job="app",pod="a",queue="links"}', values: 1000x10}
    alert_rule_test:
      - {alertname: RactorQueuesFilling, eval_time: 4m, exp_alerts: []}
      - alertname: RactorQueuesFilling
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, pod: a, queue: actors, severity: warning}
            exp_annotations: {summary: "a has over 128 MiB queued for actors. Its report names the longest queues."}
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_links{namespace="shop",job="app",pod="a"}', values: 2 2 2 1x9}
      - {series: 'ractor_kube_members{namespace="shop",job="app",pod="a",status="up"}', values: 2x12}
      - {series: 'ractor_kube_members{namespace="shop",job="app",pod="a",status="not_ready"}', values: 1x12}
    alert_rule_test:
      - {alertname: RactorLinksMissing, eval_time: 4m, exp_alerts: []}
      - alertname: RactorLinksMissing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, pod: a, severity: critical}
            exp_annotations: {summary: "a lacks a link to a member. Run: kubectl ractor status -n shop"}
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_leaves_total{namespace="shop",job="app",reason="crashed"}', values: 1x14 2 3}
      - {series: 'ractor_kube_leaves_total{namespace="shop",job="app",reason="graceful"}', values: 0+1x16}
    alert_rule_test:
      - {alertname: RactorMembersCrashing, eval_time: 15m, exp_alerts: []}
      - alertname: RactorMembersCrashing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, severity: warning}
            exp_annotations: {summary: "Members keep crashing. Run: kubectl ractor doctor -n shop"}
  - interval: 1m
    input_series:
      # A week and ten minutes after the test's start.
      - {series: 'ractor_kube_certificate_expiry_timestamp_seconds{namespace="shop",job="app"}', values: 605400x20}
    alert_rule_test:
      - {alertname: RactorCertificateExpiring, eval_time: 14m, exp_alerts: []}
      - alertname: RactorCertificateExpiring
        eval_time: 17m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, severity: warning}
            exp_annotations: {summary: "The mesh's TLS certificate has under a week left. Renew it, or new links will fail."}
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_store_up{namespace="shop",job="app",pod="a"}', values: 1 0 1 0 0}
      - {series: 'ractor_kube_store_rollbacks_total{namespace="shop",job="app",pod="a"}', values: 0 0 0 0 1}
    alert_rule_test:
      - {alertname: RactorStoreDown, eval_time: 3m, exp_alerts: []}
      - {alertname: RactorStoreWentBack, eval_time: 3m, exp_alerts: []}
      - alertname: RactorStoreDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, pod: a, severity: critical}
            exp_annotations: {summary: "a cannot use its store, so its durable entities do not answer. Its log says why."}
      - alertname: RactorStoreWentBack
        eval_time: 4m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, severity: critical}
            exp_annotations:
              summary: "The store has lost acknowledged turns, or another cluster has taken it. Was it restored, or did a standby take over?"
  - interval: 1m
    input_series:
      - {series: 'ractor_kube_stored_messages{namespace="shop",job="app",pod="a",stage="ready"}', values: 9x5}
      - {series: 'ractor_kube_stored_messages{namespace="shop",job="app",pod="a",stage="parked"}', values: 0 0 0 0 1 1}
      - {series: 'ractor_kube_oldest_overdue_seconds{namespace="shop",job="app",pod="a"}', values: 200 260 320 0 440 0}
      - {series: 'ractor_kube_oldest_overdue_seconds{namespace="shop",job="app",pod="b"}', values: 0 0 0 380 0 500}
    alert_rule_test:
      - {alertname: RactorMessagesParked, eval_time: 3m, exp_alerts: []}
      - {alertname: RactorMessagesOverdue, eval_time: 3m, exp_alerts: []}
      - alertname: RactorMessagesParked
        eval_time: 4m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, severity: warning}
            exp_annotations:
              summary: "Stored messages have failed each attempt. `kubectl ractor messages list` says why, and `retry` sends them again."
      - alertname: RactorMessagesOverdue
        eval_time: 4m
        exp_alerts:
          - exp_labels: {namespace: shop, job: app, severity: warning}
            exp_annotations:
              summary: "A stored message has waited for over 5 minutes. Its receiver is down or slow, or its build does not know the message."
