# Prometheus rules. They group by `namespace` and `job`, and so work whatever becomes of the label `cluster`.
groups:
  - name: ractor-kube
    rules:
      - alert: RactorViewStale
        expr: max by (namespace, job, pod) (ractor_kube_view_age_seconds) > 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot follow the API server. Its log says why."
      - alert: RactorNoMemberUp
        expr: max by (namespace, job) (ractor_kube_members{status="up"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No member is up, so no pod takes traffic from a Service. Run: kubectl ractor status -n {{ $labels.namespace }}"
      - alert: RactorMemberOut
        expr: max by (namespace, job, status) (ractor_kube_members{status=~"down|aside"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A member is {{ $labels.status }}. Run: kubectl ractor status -n {{ $labels.namespace }}"
      # This one also finds members that nobody is left to declare. It assumes that every member has a mesh.
      - alert: RactorLinksMissing
        expr: |
          max by (namespace, job, pod) (ractor_kube_links) + 1
            < sum by (namespace, job, pod) (ractor_kube_members{status=~"up|not_ready"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pod }} lacks a link to a member. Run: kubectl ractor status -n {{ $labels.namespace }}"
      - alert: RactorMembersCrashing
        expr: max by (namespace, job) (increase(ractor_kube_leaves_total{reason="crashed"}[15m])) > 1.5
        labels: {severity: warning}
        annotations:
          summary: "Members keep crashing. Run: kubectl ractor doctor -n {{ $labels.namespace }}"
      - alert: RactorSingletonMissing
        expr: sum by (namespace, job, singleton) (ractor_kube_singleton_held) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No member runs the singleton {{ $labels.singleton }}. Run: kubectl ractor doctor -n {{ $labels.namespace }}"
      - alert: RactorLeaseLapses
        expr: sum by (namespace, job, pod) (increase(ractor_kube_lease_lapses_total[15m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} keeps losing its lease. Look for CPU throttling, blocked threads or packet loss."
      - alert: RactorCallsFailing
        expr: |
          sum by (namespace, job, kind) (rate(ractor_kube_call_seconds_count{outcome!="ok"}[5m]))
            / sum by (namespace, job, kind) (rate(ractor_kube_call_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the calls to {{ $labels.kind }} fail. The label `outcome` says how."
      - alert: RactorDeadLetters
        expr: sum by (namespace, job, kind, reason) (increase(ractor_kube_dead_letters_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Casts to {{ $labels.kind }} were lost: {{ $labels.reason }}."
      # Half of what a member may queue for its actors, and half of what it may hold as delayed casts.
      - alert: RactorQueuesFilling
        expr: max by (namespace, job, pod, queue) (ractor_kube_queued_bytes{queue!="delayed"}) > 128 * 1024 * 1024
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has over 128 MiB queued for {{ $labels.queue }}. Its report names the longest queues."
      - alert: RactorStoreDown
        expr: min by (namespace, job, pod) (ractor_kube_store_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pod }} cannot use its store, so its durable entities do not answer. Its log says why."
      - alert: RactorStoreWentBack
        expr: sum by (namespace, job) (increase(ractor_kube_store_rollbacks_total[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The store has lost acknowledged turns, or another cluster has taken it. Was it restored, or did a standby take over?"
      - alert: RactorMessagesParked
        expr: max by (namespace, job) (max_over_time(ractor_kube_stored_messages{stage="parked"}[1m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Stored messages have failed each attempt. `kubectl ractor messages list` says why, and `retry` sends them again."
      # A message that keeps failing is parked before this alert fires.
      - alert: RactorMessagesOverdue
        expr: max by (namespace, job) (max_over_time(ractor_kube_oldest_overdue_seconds[1m])) > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A stored message has waited for over 5 minutes. Its receiver is down or slow, or its build does not know the message."
      # Only members with `tls` or `tls_files` have a certificate. Lower the time if yours live for under a month.
      - alert: RactorCertificateExpiring
        expr: min by (namespace, job) (ractor_kube_certificate_expiry_timestamp_seconds) - time() < 7 * 24 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The mesh's TLS certificate has under a week left. Renew it, or new links will fail."
