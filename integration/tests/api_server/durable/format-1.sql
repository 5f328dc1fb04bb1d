-- Version 1 of the tables, with the header and one account that has 42 cents.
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
    summary jsonb
);
INSERT INTO ractor_kube_entities (key, kind, identity, token, fence, sequence, version, state) VALUES
('\x37470a0d4aeecc57719f9da069ace2b438edebcfc9a5ec6ad4fdfd3b474747e8', '', 'header', 1, 7, 9, 1,
 '{"id":"00000000000000ff","cluster":{"name":"shop","namespaces":["vector"]}}'),
('\xe17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', 'account', 'ann', 1000, 8, 3, 1,
 '\xbf6563656e7473182aff');
