//! The description of each metric. `docs/operating.md` lists the metrics' labels.

use metrics::{Unit, describe_counter, describe_gauge, describe_histogram};

/// Describes the metrics to the recorder. Call this at each join, because the application may have installed its
/// recorder just before.
pub(crate) fn describe() {
    for (name, unit, text) in [
        ("ractor_kube_members", Unit::Count, "Members in this member's view"),
        ("ractor_kube_view_age_seconds", Unit::Seconds, "Time since the API server last confirmed the view"),
        ("ractor_kube_links", Unit::Count, "Links that are up"),
        ("ractor_kube_jobs", Unit::Count, "Jobs that wait for this member's workers, or are running here"),
        ("ractor_kube_entities", Unit::Count, "Entities that run on this member"),
        (
            "ractor_kube_queued_bytes",
            Unit::Bytes,
            "Bytes that wait for actors, for the store, or to be sent on links",
        ),
        (
            "ractor_kube_certificate_expiry_timestamp_seconds",
            Unit::Seconds,
            "When the certificate of `tls` or `tls_files` expires, in Unix time",
        ),
        ("ractor_kube_store_up", Unit::Count, "1 while this member reaches its store and may use it"),
        (
            "ractor_kube_stored_messages",
            Unit::Count,
            "Stored messages that are ready or parked. One host counts, and the others show 0",
        ),
        (
            "ractor_kube_oldest_overdue_seconds",
            Unit::Seconds,
            "Time for which the oldest ready message in this member's last sweep has been due",
        ),
        ("ractor_kube_singleton_held", Unit::Count, "1 while this member runs the singleton"),
    ] {
        describe_gauge!(name, unit, text);
    }
    for (name, text) in [
        ("ractor_kube_joins_total", "Members that have joined this member's view"),
        ("ractor_kube_leaves_total", "Members that have left this member's view"),
        ("ractor_kube_api_requests_total", "Requests to the API server"),
        ("ractor_kube_api_retries_total", "Requests to the API server that had to be repeated"),
        ("ractor_kube_activations_total", "Entities that this member has started"),
        ("ractor_kube_dead_letters_total", "Casts that this member has accepted and lost"),
        (
            "ractor_kube_remote_losses_total",
            "Messages to remote actors, and replies of theirs, that were lost",
        ),
        (
            "ractor_kube_lease_lapses_total",
            "Times that this member's lease ran out, which suspends its actors",
        ),
        ("ractor_kube_store_rows_total", "Rows that this member has asked the store to read or to change"),
        ("ractor_kube_store_errors_total", "Requests to the store that have failed"),
        (
            "ractor_kube_store_rollbacks_total",
            "Times that the store had lost writes, or had gone to another cluster",
        ),
        ("ractor_kube_declarations_total", "Silent members that this member has declared, as their witness"),
    ] {
        describe_counter!(name, Unit::Count, text);
    }
    for (name, text) in [
        ("ractor_kube_store_seconds", "Time of a request to the store"),
        ("ractor_kube_call_seconds", "Time of a call or a cast, as its caller sees it"),
        (
            "ractor_kube_handover_seconds",
            "Time from a change of owners until the last moved entity has left this member",
        ),
    ] {
        describe_histogram!(name, Unit::Seconds, text);
    }
}
