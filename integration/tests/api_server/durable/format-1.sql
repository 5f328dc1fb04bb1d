-- Version 1 of the tables. It has the header and an account with 42 cents. A message adds 100 cents, and a reminder 200.
-- The idempotency key "k" was used for a deposit of 2 cents, whose reply was 42.
CREATE TABLE ractor_kube_format (version integer PRIMARY KEY, oldest_reader integer NOT NULL);
CREATE TABLE ractor_kube_entities (
    token bigint NOT NULL,
    fence bigint NOT NULL,
    sequence bigint NOT NULL DEFAULT 0,
    written_at timestamptz,
    expires_at timestamptz,
    version bigint,
    key bytea PRIMARY KEY,
    kind text NOT NULL,
    identity text NOT NULL,
    state bytea,
    summary jsonb,
    receipts bytea
);
CREATE TABLE ractor_kube_messages (
    due bigint NOT NULL,
    not_before bigint NOT NULL,
    attempts bigint NOT NULL,
    stage bigint NOT NULL,
    id bytea NOT NULL,
    receiver bytea NOT NULL,
    address bytea NOT NULL,
    body bytea NOT NULL,
    reminder text COLLATE "C",
    error text,
    PRIMARY KEY (stage, receiver, due, id)
);
CREATE TABLE ractor_kube_keys (expires_at timestamptz NOT NULL, key bytea PRIMARY KEY, value bytea NOT NULL);
INSERT INTO ractor_kube_entities (key, kind, identity, token, fence, sequence, version, state) VALUES
('\x37470a0d4aeecc57719f9da069ace2b438edebcfc9a5ec6ad4fdfd3b474747e8', '', 'header', 1, 7, 9, 1,
 '{"id":"00000000000000ff","cluster":{"name":"shop","namespaces":["vector"]}}'),
('\xe17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', 'account', 'ann', 1000, 8, 3, 1,
 '\xbf6563656e7473182aff');
INSERT INTO ractor_kube_messages (stage, receiver, due, id, not_before, attempts, reminder, address, body) VALUES
(1, '\xe17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', 1, '\x00000000000000000000000000000001', 0, 0, NULL,
 '\x080112076163636f756e741a03616e6e', '\x0a12a166437265646974bf6563656e74731864ff'),
(0, '\xe17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', 2, '\x00000000000000000000000000000002', 2, 0, 'later',
 '\x080112076163636f756e741a03616e6e', '\x0a12a166437265646974bf6563656e747318c8ff1801');
INSERT INTO ractor_kube_keys (key, expires_at, value) VALUES
('\xfc0044f6b65edbb4d8192de74aa7067334538eb6abb880a7232cf643fc538fb7', '5000-01-01',
 '\x0a10216345689a301a73f01e7a92e81de0281210120ea1624f6bbf6563656e7473182aff');
