-- Version 1 of the tables, with the header and one account that has 42 cents.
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
    written_at INTEGER,
    expires_at INTEGER
);
CREATE INDEX ractor_kube_entities_expiry ON ractor_kube_entities (expires_at) WHERE expires_at IS NOT NULL;
INSERT INTO ractor_kube_format VALUES (1, 1);
INSERT INTO ractor_kube_entities (key, kind, identity, token, fence, sequence, version, state) VALUES
(x'37470a0d4aeecc57719f9da069ace2b438edebcfc9a5ec6ad4fdfd3b474747e8', '', 'header', 1, 7, 9, 1,
 CAST('{"id":"00000000000000ff","cluster":{"name":"bank","namespaces":["default"]}}' AS BLOB)),
(x'e17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', 'account', 'ann', 1000, 8, 3, 1,
 x'bf6563656e7473182a646e6f7465606770616464696e6760ff');
