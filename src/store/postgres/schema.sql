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
    summary jsonb,
    receipts bytea
) WITH (fillfactor = 70);

-- Stage 0 waits for its time, stage 1 for its receiver, and stage 2 for an operator. Times are microseconds since 1970.
-- Most rows live for milliseconds, so the table is vacuumed however many reminders it holds. Cutting the table short would
-- need a lock that holds up every write.
CREATE TABLE IF NOT EXISTS ractor_kube_messages (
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
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);

CREATE TABLE IF NOT EXISTS ractor_kube_keys (expires_at timestamptz NOT NULL, key bytea PRIMARY KEY, value bytea NOT NULL);

-- CREATE INDEX IF NOT EXISTS would lock a table that is in use.
DO $$ BEGIN
    IF to_regclass('ractor_kube_entities_expiry') IS NULL THEN
        CREATE INDEX ractor_kube_entities_expiry ON ractor_kube_entities (expires_at) WHERE expires_at IS NOT NULL;
        CREATE INDEX ractor_kube_messages_timers ON ractor_kube_messages (not_before) WHERE stage = 0;
        -- With an expression, no plan can take the primary key for this index.
        CREATE INDEX ractor_kube_messages_reminders ON ractor_kube_messages ((receiver || ''), reminder) WHERE reminder IS NOT NULL;
        CREATE INDEX ractor_kube_messages_failing ON ractor_kube_messages (receiver, due, id) WHERE error IS NOT NULL;
        CREATE INDEX ractor_kube_keys_expiry ON ractor_kube_keys (expires_at);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION ractor_kube_micros_1(moment timestamptz) RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT (date_part('epoch', moment) * 1000000)::bigint $$;

-- Makes this transaction's commit durable, even if the server's default is not. A commit that has stopped waiting for its
-- standby says so only in a warning, so warnings have to reach the client.
CREATE OR REPLACE FUNCTION ractor_kube_commit_durably_1() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF current_setting('client_min_messages') = 'error' THEN
        PERFORM set_config('client_min_messages', 'warning', true);
    END IF;
    RETURN true;
END $$;

-- The functions below take one array for each column, with bytes and texts in base64 and lifetimes in milliseconds.
--
-- A connection keeps its plans, which may have been made while a table was empty. In a plain join, such a plan reads the whole
-- table. So each row is looked up in a lateral subquery, and is then changed by its ctid.
--
-- A claim and a write skip a locked row, so that the row holds up no other entity. They return the places in the arrays of
-- the rows that did not take effect.

CREATE OR REPLACE FUNCTION ractor_kube_claim_1(
    keys text[], kinds text[], identities text[], tokens bigint[], fences bigint[], replaced bigint[]
) RETURNS bigint[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET lock_timeout = '1s'
AS $$
DECLARE
    is_durable boolean := ractor_kube_commit_durably_1();
    missed bigint[];
BEGIN
    WITH claim AS MATERIALIZED (
        SELECT decode(c.key, 'base64') AS key, c.kind, c.identity, c.token, c.fence, c.replaces, c.place,
               now() + interval '1 hour' AS empty_until
        FROM unnest(keys, kinds, identities, tokens, fences, replaced)
            WITH ORDINALITY AS c (key, kind, identity, token, fence, replaces, place)
    ), locked AS (
        SELECT claim.*, found.tid FROM claim CROSS JOIN LATERAL (
            SELECT ctid AS tid FROM ractor_kube_entities e
            WHERE e.key = claim.key AND (e.token <= claim.token OR e.token = claim.replaces)
            FOR NO KEY UPDATE SKIP LOCKED
        ) found
    ), updated AS (
        UPDATE ractor_kube_entities e SET
            token = locked.token,
            fence = CASE WHEN e.token = locked.token THEN e.fence ELSE locked.fence END,
            version = CASE WHEN e.expires_at <= now() THEN NULL ELSE e.version END,
            state = CASE WHEN e.expires_at <= now() THEN NULL ELSE e.state END,
            summary = CASE WHEN e.expires_at <= now() THEN NULL ELSE e.summary END,
            expires_at = CASE WHEN e.state IS NULL OR e.expires_at <= now() THEN locked.empty_until ELSE e.expires_at END
        FROM locked WHERE e.ctid = locked.tid
        RETURNING locked.place
    ), inserted AS (
        INSERT INTO ractor_kube_entities (key, kind, identity, token, fence, expires_at)
        SELECT key, convert_from(decode(kind, 'base64'), 'UTF8'), convert_from(decode(identity, 'base64'), 'UTF8'),
               token, fence, empty_until
        FROM claim
        WHERE place NOT IN (SELECT place FROM updated)
            AND (SELECT 1 FROM ractor_kube_entities e WHERE e.key = claim.key) IS NULL
        ON CONFLICT (key) DO NOTHING
        RETURNING key
    )
    SELECT array_agg(place) INTO missed FROM claim
    WHERE place NOT IN (SELECT place FROM updated) AND key NOT IN (SELECT key FROM inserted);
    RETURN coalesce(missed, '{}');
END $$;

-- A lifetime of -1 keeps the row's state. The result also has the place of each repeat, as a negative number.
CREATE OR REPLACE FUNCTION ractor_kube_write_1(
    keys text[], fences bigint[], sequences bigint[], versions bigint[], states text[], summaries text[], lifetimes bigint[],
    all_receipts text[]
) RETURNS bigint[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET lock_timeout = '1s'
AS $$
DECLARE
    is_durable boolean := ractor_kube_commit_durably_1();
    first_writes bigint[];
    repeats bigint[];
BEGIN
    WITH locked AS (
        SELECT w.sequence, w.version, w.state, w.summary, w.lifetime, w.receipts, w.place, found.*
        FROM unnest(keys, fences, sequences, versions, states, summaries, lifetimes, all_receipts)
            WITH ORDINALITY AS w (key, fence, sequence, version, state, summary, lifetime, receipts, place)
        CROSS JOIN LATERAL (
            SELECT ctid AS tid, e.sequence = w.sequence AS is_repeat FROM ractor_kube_entities e
            WHERE e.key = decode(w.key, 'base64') AND e.fence = w.fence AND e.sequence IN (w.sequence - 1, w.sequence)
            FOR NO KEY UPDATE SKIP LOCKED
        ) found
    ), updated AS (
        UPDATE ractor_kube_entities e SET
            sequence = w.sequence,
            receipts = decode(w.receipts, 'base64'),
            version = CASE WHEN w.lifetime = -1 THEN e.version ELSE w.version END,
            state = CASE WHEN w.lifetime = -1 THEN e.state ELSE decode(w.state, 'base64') END,
            summary = CASE WHEN w.lifetime = -1 THEN e.summary ELSE convert_from(decode(w.summary, 'base64'), 'UTF8')::jsonb END,
            written_at = CASE WHEN w.lifetime = -1 THEN e.written_at ELSE now() END,
            expires_at = CASE
                WHEN w.lifetime = -1 AND e.state IS NULL THEN now() + interval '1 hour'
                WHEN w.lifetime = -1 THEN e.expires_at
                ELSE now() + w.lifetime * interval '1 ms'
            END
        FROM locked w WHERE e.ctid = w.tid
        RETURNING w.place, w.is_repeat
    )
    SELECT array_agg(place) FILTER (WHERE NOT is_repeat), array_agg(-place) FILTER (WHERE is_repeat)
    INTO first_writes, repeats FROM updated;
    IF cardinality(first_writes) = cardinality(keys) THEN
        RETURN '{}';
    END IF;
    RETURN repeats || ARRAY(
        SELECT generate_series(1, cardinality(keys))::bigint EXCEPT SELECT abs(unnest(first_writes || repeats))
    );
END $$;

-- The next functions apply the effects of writes. Each takes the result of ractor_kube_write_1 as `skipped`, and the place of
-- each effect's write in `owners`. So an effect is applied only with the first write that takes effect. The entity's row
-- is locked by then, and each statement sees what the row's earlier owners have committed.

-- A null stage removes the message. Returns the places of the moves that found no message. The stage is checked again, in a
-- form that no index serves, in case another session has changed the row meanwhile.
CREATE OR REPLACE FUNCTION ractor_kube_move_1(
    skipped bigint[], owners bigint[], receivers text[], dues bigint[], ids text[], old_stages bigint[], stages bigint[],
    times bigint[], counts bigint[], errors text[]
) RETURNS bigint[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET lock_timeout = '1s'
AS $$
DECLARE
    is_durable boolean := ractor_kube_commit_durably_1();
    removed bigint[];
    moved bigint[];
BEGIN
    WITH done AS (
        DELETE FROM ractor_kube_messages m
        USING unnest(owners, receivers, dues, ids, old_stages, stages)
            WITH ORDINALITY AS w (owner, receiver, due, id, old_stage, stage, place)
        CROSS JOIN LATERAL (
            SELECT ctid AS tid FROM ractor_kube_messages
            WHERE (stage, receiver, due, id) = (w.old_stage, decode(w.receiver, 'base64'), w.due, decode(w.id, 'base64'))
            LIMIT 1
        ) found
        WHERE w.stage IS NULL AND w.owner <> ALL (skipped) AND -w.owner <> ALL (skipped)
            AND m.ctid = found.tid AND m.stage - w.old_stage = 0
        RETURNING w.place
    )
    SELECT array_agg(place) INTO removed FROM done;
    IF cardinality(removed) = cardinality(owners) THEN
        RETURN '{}';
    END IF;
    WITH done AS (
        UPDATE ractor_kube_messages m SET
            stage = w.stage, not_before = w.not_before, attempts = w.attempts,
            error = convert_from(decode(w.error, 'base64'), 'UTF8')
        FROM unnest(owners, receivers, dues, ids, old_stages, stages, times, counts, errors)
            WITH ORDINALITY AS w (owner, receiver, due, id, old_stage, stage, not_before, attempts, error, place)
        CROSS JOIN LATERAL (
            SELECT ctid AS tid FROM ractor_kube_messages
            WHERE (stage, receiver, due, id) = (w.old_stage, decode(w.receiver, 'base64'), w.due, decode(w.id, 'base64'))
            LIMIT 1
        ) found
        WHERE w.stage IS NOT NULL AND w.owner <> ALL (skipped) AND -w.owner <> ALL (skipped)
            AND m.ctid = found.tid AND m.stage - w.old_stage = 0
        RETURNING w.place
    )
    SELECT array_agg(place) INTO moved FROM done;
    RETURN ARRAY(
        SELECT place FROM unnest(owners) WITH ORDINALITY AS w (owner, place)
        WHERE owner <> ALL (skipped) AND -owner <> ALL (skipped)
        EXCEPT SELECT unnest(removed || moved)
    );
END $$;

-- This function and the next three return `skipped`, so that their calls can be nested.
CREATE OR REPLACE FUNCTION ractor_kube_handle_1(
    skipped bigint[], owners bigint[], receivers text[], dues bigint[], ids text[], old_stages bigint[], stages bigint[],
    times bigint[], counts bigint[], errors text[]
) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    IF ractor_kube_move_1(skipped, owners, receivers, dues, ids, old_stages, stages, times, counts, errors) <> '{}' THEN
        RAISE 'a message that the turn has handled is no longer in the store';
    END IF;
    RETURN skipped;
END $$;

-- A null name cancels all reminders of its receiver.
CREATE OR REPLACE FUNCTION ractor_kube_cancel_1(skipped bigint[], owners bigint[], receivers text[], names text[])
RETURNS bigint[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET lock_timeout = '1s'
AS $$
DECLARE
    tids tid[];
BEGIN
    tids := ARRAY(
        SELECT found.tid FROM unnest(owners, receivers, names) AS w (owner, receiver, name) CROSS JOIN LATERAL (
            SELECT ctid AS tid FROM ractor_kube_messages m
            WHERE m.receiver || '' = decode(w.receiver, 'base64') AND m.reminder = convert_from(decode(w.name, 'base64'), 'UTF8')
            FOR UPDATE
        ) found
        WHERE w.owner <> ALL (skipped) AND -w.owner <> ALL (skipped)
    );
    IF array_position(names, NULL) IS NOT NULL THEN
        tids := tids || ARRAY(
            SELECT found.tid FROM unnest(owners, receivers, names) AS w (owner, receiver, name) CROSS JOIN LATERAL (
                SELECT ctid AS tid FROM ractor_kube_messages m
                WHERE m.receiver || '' = decode(w.receiver, 'base64') AND m.reminder IS NOT NULL FOR UPDATE
            ) found
            WHERE w.name IS NULL AND w.owner <> ALL (skipped) AND -w.owner <> ALL (skipped)
        );
    END IF;
    -- This is a statement of its own, so that it sees a reminder that a scan has just made ready.
    IF tids <> '{}' THEN
        DELETE FROM ractor_kube_messages WHERE ctid = ANY (tids);
    END IF;
    RETURN skipped;
END $$;

CREATE OR REPLACE FUNCTION ractor_kube_send_1(
    skipped bigint[], owners bigint[], receivers text[], dues bigint[], ids text[], stages bigint[], times bigint[],
    counts bigint[], errors text[], names text[], addresses text[], bodies text[]
) RETURNS bigint[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '1s' AS $$
BEGIN
    INSERT INTO ractor_kube_messages (receiver, due, id, stage, not_before, attempts, error, reminder, address, body)
    SELECT decode(w.receiver, 'base64'), w.due, decode(w.id, 'base64'), w.stage, w.not_before, w.attempts,
           convert_from(decode(w.error, 'base64'), 'UTF8'), convert_from(decode(w.name, 'base64'), 'UTF8'),
           decode(w.address, 'base64'), decode(w.body, 'base64')
    FROM unnest(owners, receivers, dues, ids, stages, times, counts, errors, names, addresses, bodies)
        AS w (owner, receiver, due, id, stage, not_before, attempts, error, name, address, body)
    WHERE w.owner <> ALL (skipped) AND -w.owner <> ALL (skipped);
    RETURN skipped;
END $$;

CREATE OR REPLACE FUNCTION ractor_kube_keep_1(skipped bigint[], owners bigint[], keys text[], kept text[], lifetimes bigint[])
RETURNS bigint[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '1s' AS $$
BEGIN
    INSERT INTO ractor_kube_keys (key, value, expires_at)
    SELECT decode(w.key, 'base64'), decode(w.value, 'base64'), now() + w.lifetime * interval '1 ms'
    FROM unnest(owners, keys, kept, lifetimes) AS w (owner, key, value, lifetime)
    WHERE w.owner <> ALL (skipped) AND -w.owner <> ALL (skipped)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at;
    RETURN skipped;
END $$;

-- Gives at least one row for each receiver. The rows past `most_bytes` have no address and no body.
CREATE OR REPLACE FUNCTION ractor_kube_messages_1(receivers bytea[], most bigint, most_bytes bigint) RETURNS TABLE (
    stage bigint, receiver bytea, due bigint, id bytea, not_before bigint, attempts bigint, error text, reminder text,
    address bytea, body bytea, place bigint, store_time bigint
) LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET jit = off
AS $$
DECLARE
    micros bigint := ractor_kube_micros_1(now());
BEGIN
    RETURN QUERY
    SELECT m.stage, m.receiver, m.due, m.id, m.not_before, m.attempts, m.error, m.reminder,
           CASE WHEN sum(m.size) OVER so_far - m.size < most_bytes THEN m.address END,
           CASE WHEN sum(m.size) OVER so_far - m.size < most_bytes THEN m.body END,
           wanted.place, micros
    FROM unnest(receivers) WITH ORDINALITY AS wanted (receiver, place)
    LEFT JOIN LATERAL (
        SELECT r.*, length(r.body) + length(r.address) AS size FROM ractor_kube_messages r
        WHERE r.stage = 1 AND r.receiver = wanted.receiver ORDER BY r.due, r.id LIMIT most
    ) m ON true
    WINDOW so_far AS (ROWS UNBOUNDED PRECEDING);
END $$;

-- Gives one row for each key.
CREATE OR REPLACE FUNCTION ractor_kube_keys_1(keys bytea[], limits bigint[])
RETURNS TABLE (place bigint, value bytea, group_keys bytea[]) LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET jit = off
AS $$
BEGIN
    RETURN QUERY
    SELECT wanted.place, (SELECT k.value FROM ractor_kube_keys k WHERE k.key = wanted.key AND k.expires_at + interval '0' > now()),
        CASE WHEN wanted.most = 0 THEN '{}' ELSE ARRAY(
            SELECT k.key FROM ractor_kube_keys k
            WHERE k.key BETWEEN substr(wanted.key, 1, 8) AND substr(wanted.key, 1, 8) || decode(repeat('ff', 24), 'hex')
            LIMIT wanted.most
        ) END
    FROM unnest(keys, limits) WITH ORDINALITY AS wanted (key, most, place);
END $$;

-- The part of a scan that only reads. Its first row has the store's time, the header's sequence and the next timer. The
-- sweep jumps from each receiver to the next in the primary key.
CREATE OR REPLACE FUNCTION ractor_kube_scan_1(keys text[], fences bigint[], sweep text[], most bigint[])
RETURNS TABLE (part text, first text, second text, third text, fourth text) LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET jit = off
AS $$
DECLARE
    micros bigint := ractor_kube_micros_1(now());
    low bytea := decode(sweep[1], 'base64');
    high bytea := decode(sweep[2], 'base64');
BEGIN
    RETURN QUERY SELECT 'store', micros::text,
        (SELECT sequence::text FROM ractor_kube_entities WHERE key = decode(keys[1], 'base64') AND fence = fences[1]),
        (SELECT not_before FROM ractor_kube_messages WHERE stage = 0 AND not_before > micros ORDER BY not_before LIMIT 1)::text,
        NULL::text;
    RETURN QUERY SELECT 'timer', encode(receiver, 'base64'), encode(address, 'base64'), due::text, m.not_before::text
    FROM ractor_kube_messages m WHERE stage = 0 AND m.not_before <= micros ORDER BY m.not_before LIMIT most[1];
    RETURN QUERY WITH RECURSIVE head AS (
        (SELECT receiver, address, due, not_before FROM ractor_kube_messages
         WHERE stage = 1 AND receiver BETWEEN low AND high ORDER BY receiver, due, id LIMIT 1)
        UNION ALL
        SELECT following.* FROM head CROSS JOIN LATERAL (
            SELECT m.receiver, m.address, m.due, m.not_before FROM ractor_kube_messages m
            WHERE m.stage = 1 AND m.receiver > head.receiver AND m.receiver <= high ORDER BY m.receiver, m.due, m.id LIMIT 1
        ) following
    )
    SELECT 'head', encode(receiver, 'base64'), encode(address, 'base64'), due::text, not_before::text FROM head LIMIT most[1];
END $$;

-- The part of a scan that takes locks. It gives no row, so a client that has stopped reading cannot keep it from committing.
-- A later scan makes up for a commit that is lost, so the commit waits for no disk and no standby.
CREATE OR REPLACE FUNCTION ractor_kube_promote_1(keys text[], fences bigint[], most bigint[]) RETURNS SETOF void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET jit = off SET lock_timeout = '1s'
AS $$
DECLARE
    micros bigint := ractor_kube_micros_1(now());
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    UPDATE ractor_kube_entities SET sequence = sequence + 1 WHERE key = (
        SELECT key FROM ractor_kube_entities WHERE key = decode(keys[1], 'base64') AND fence = fences[1]
        FOR NO KEY UPDATE SKIP LOCKED
    );
    UPDATE ractor_kube_messages SET stage = 1 WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM ractor_kube_messages WHERE stage = 0 AND not_before <= micros
        ORDER BY not_before LIMIT most[1] FOR UPDATE SKIP LOCKED
    ));
END $$;

INSERT INTO ractor_kube_format VALUES (1, 1) ON CONFLICT DO NOTHING;
