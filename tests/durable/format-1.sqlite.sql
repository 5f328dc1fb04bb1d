-- Version 1 of the tables. It has the header and an account with 42 cents. A message adds 100 cents, and a reminder 200.
-- The idempotency key "k" was used for a deposit of 2 cents, whose reply was 42.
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
INSERT INTO ractor_kube_entities (key, kind, identity, token, fence, sequence, version, state) VALUES
(x'37470a0d4aeecc57719f9da069ace2b438edebcfc9a5ec6ad4fdfd3b474747e8', '', 'header', 1, 7, 9, 1,
 CAST('{"id":"00000000000000ff","cluster":{"name":"bank","namespaces":["default"]}}' AS BLOB)),
(x'e17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', 'account', 'ann', 1000, 8, 3, 1,
 x'bf6563656e7473182a646e6f7465606770616464696e6760ff');
INSERT INTO ractor_kube_messages (stage, receiver, due, id, not_before, attempts, reminder, address, body) VALUES
(1, x'e17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', 1, x'00000000000000000000000000000001', 0, 0, NULL,
 x'080112076163636f756e741a03616e6e', x'0a0ba1674465706f7369741864'),
(0, x'e17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', 2, x'00000000000000000000000000000002', 2, 0, 'later',
 x'080112076163636f756e741a03616e6e', x'0a0ba1674465706f73697418c81801');
INSERT INTO ractor_kube_keys (key, expires_at, value) VALUES
(x'fc0044f6b65edbb4d8192de74aa7067334538eb6abb880a7232cf643fc538fb7', 99999999999000000,
 x'0a10913d3bacd37a02da57483f53b6b2654e12041202182a');
