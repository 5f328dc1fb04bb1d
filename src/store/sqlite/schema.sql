-- Times are microseconds since 1970.
CREATE TABLE ractor_kube_format (version INTEGER PRIMARY KEY, oldest_reader INTEGER NOT NULL);

CREATE TABLE ractor_kube_entities (
    key BLOB PRIMARY KEY,
    kind TEXT NOT NULL,
    identity TEXT NOT NULL,
    token INTEGER NOT NULL,
    fence INTEGER NOT NULL,
    sequence INTEGER NOT NULL DEFAULT 0,
    version INTEGER,
    state BLOB,
    summary TEXT,
    receipts BLOB,
    written_at INTEGER,
    expires_at INTEGER
);
CREATE INDEX ractor_kube_entities_expiry ON ractor_kube_entities (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE ractor_kube_messages (
    stage INTEGER NOT NULL,
    receiver BLOB NOT NULL,
    due INTEGER NOT NULL,
    id BLOB NOT NULL,
    not_before INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    error TEXT,
    reminder TEXT,
    address BLOB NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (stage, receiver, due, id)
);
CREATE INDEX ractor_kube_messages_timers ON ractor_kube_messages (not_before) WHERE stage = 0;
CREATE INDEX ractor_kube_messages_reminders ON ractor_kube_messages (receiver, reminder) WHERE reminder IS NOT NULL;
CREATE INDEX ractor_kube_messages_failing ON ractor_kube_messages (receiver, due, id) WHERE error IS NOT NULL;

CREATE TABLE ractor_kube_keys (key BLOB PRIMARY KEY, expires_at INTEGER NOT NULL, value BLOB NOT NULL);
CREATE INDEX ractor_kube_keys_expiry ON ractor_kube_keys (expires_at);

INSERT INTO ractor_kube_format VALUES (1, 1);
