-- The tables and functions of ractor-kube. Run this script as one transaction. Running it again changes nothing.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(8241979218376092011);

CREATE TABLE IF NOT EXISTS ractor_kube_format (version integer PRIMARY KEY, oldest_reader integer NOT NULL);

-- The free space on each page lets an update stay on its page, so that the update touches no index.
CREATE TABLE IF NOT EXISTS ractor_kube_entities (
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
) WITH (fillfactor = 70);

DO $$ BEGIN
    IF to_regclass('ractor_kube_entities_expiry') IS NULL THEN
        CREATE INDEX ractor_kube_entities_expiry ON ractor_kube_entities (expires_at) WHERE expires_at IS NOT NULL;
    END IF;
END $$;

-- The two functions below take one array for each column, with bytes and texts in base64 and times in milliseconds.
-- They return the places in the arrays of the rows that did not take effect.
--
-- They skip a locked row, so that the row holds up no other entity. Their plans always use the primary key, however
-- small the table was when the plan was made. Their commits are durable even if the server's default is not. A
-- commit that has stopped waiting for its standby says so only in a warning, so warnings have to reach the client.

CREATE OR REPLACE FUNCTION ractor_kube_claim_1(
    keys text[], kinds text[], identities text[], tokens bigint[], fences bigint[], replaced bigint[], lifetimes bigint[]
) RETURNS bigint[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET lock_timeout = '1s'
AS $$
DECLARE
    missed bigint[];
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF current_setting('client_min_messages') = 'error' THEN
        PERFORM set_config('client_min_messages', 'warning', true);
    END IF;
    WITH claim AS MATERIALIZED (
        SELECT decode(c.key, 'base64') AS key, c.kind, c.identity, c.token, c.fence, c.replaces, c.place,
               now() + c.lifetime * interval '1 ms' AS empty_until
        FROM unnest(keys, kinds, identities, tokens, fences, replaced, lifetimes)
            WITH ORDINALITY AS c (key, kind, identity, token, fence, replaces, lifetime, place)
    ), locked AS (
        SELECT claim.* FROM claim JOIN ractor_kube_entities e USING (key)
        WHERE e.token <= claim.token OR e.token = claim.replaces
        FOR NO KEY UPDATE OF e SKIP LOCKED
    ), updated AS (
        UPDATE ractor_kube_entities e SET
            token = locked.token,
            fence = CASE WHEN e.token = locked.token THEN e.fence ELSE locked.fence END,
            version = CASE WHEN e.expires_at <= now() THEN NULL ELSE e.version END,
            state = CASE WHEN e.expires_at <= now() THEN NULL ELSE e.state END,
            summary = CASE WHEN e.expires_at <= now() THEN NULL ELSE e.summary END,
            expires_at = CASE WHEN e.state IS NULL OR e.expires_at <= now() THEN locked.empty_until ELSE e.expires_at END
        FROM locked WHERE e.key = locked.key
        RETURNING locked.place
    ), inserted AS (
        INSERT INTO ractor_kube_entities (key, kind, identity, token, fence, expires_at)
        SELECT key, convert_from(decode(kind, 'base64'), 'UTF8'), convert_from(decode(identity, 'base64'), 'UTF8'),
               token, fence, empty_until
        FROM claim
        WHERE place NOT IN (SELECT place FROM updated)
            AND NOT EXISTS (SELECT FROM ractor_kube_entities e WHERE e.key = claim.key)
        ON CONFLICT (key) DO NOTHING
        RETURNING key
    )
    SELECT array_agg(place) INTO missed FROM claim
    WHERE place NOT IN (SELECT place FROM updated) AND key NOT IN (SELECT key FROM inserted);
    RETURN coalesce(missed, '{}');
END $$;

CREATE OR REPLACE FUNCTION ractor_kube_write_1(
    keys text[], fences bigint[], sequences bigint[], versions bigint[], states text[], summaries text[], lifetimes bigint[]
) RETURNS bigint[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET lock_timeout = '1s'
AS $$
DECLARE
    missed bigint[];
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF current_setting('client_min_messages') = 'error' THEN
        PERFORM set_config('client_min_messages', 'warning', true);
    END IF;
    WITH locked AS (
        SELECT e.key, w.sequence, w.version, w.state, w.summary, w.lifetime, w.place
        FROM unnest(keys, fences, sequences, versions, states, summaries, lifetimes)
            WITH ORDINALITY AS w (key, fence, sequence, version, state, summary, lifetime, place)
        JOIN ractor_kube_entities e ON e.key = decode(w.key, 'base64')
        WHERE e.fence = w.fence AND e.sequence IN (w.sequence - 1, w.sequence)
        FOR NO KEY UPDATE OF e SKIP LOCKED
    ), updated AS (
        UPDATE ractor_kube_entities e SET
            sequence = locked.sequence,
            version = locked.version,
            state = decode(locked.state, 'base64'),
            summary = convert_from(decode(locked.summary, 'base64'), 'UTF8')::jsonb,
            written_at = now(),
            expires_at = now() + locked.lifetime * interval '1 ms'
        FROM locked WHERE e.key = locked.key
        RETURNING locked.place
    )
    SELECT array_agg(place) INTO missed FROM generate_series(1, cardinality(keys)) AS place
    WHERE place NOT IN (SELECT updated.place FROM updated);
    RETURN coalesce(missed, '{}');
END $$;

INSERT INTO ractor_kube_format VALUES (1, 1) ON CONFLICT DO NOTHING;
