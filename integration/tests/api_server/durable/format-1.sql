--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: ractor_kube_cancel_1(bigint[], bigint[], text[], text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_cancel_1(skipped bigint[], owners bigint[], receivers text[], names text[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '1s'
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


--
-- Name: ractor_kube_claim_1(text[], text[], text[], bigint[], bigint[], bigint[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_claim_1(keys text[], kinds text[], identities text[], tokens bigint[], fences bigint[], replaced bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '1s'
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


--
-- Name: ractor_kube_commit_durably_1(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_commit_durably_1() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF current_setting('client_min_messages') = 'error' THEN
        PERFORM set_config('client_min_messages', 'warning', true);
    END IF;
    RETURN true;
END $$;


--
-- Name: ractor_kube_handle_1(bigint[], bigint[], text[], bigint[], text[], bigint[], bigint[], bigint[], bigint[], text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_handle_1(skipped bigint[], owners bigint[], receivers text[], dues bigint[], ids text[], old_stages bigint[], stages bigint[], times bigint[], counts bigint[], errors text[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF ractor_kube_move_1(skipped, owners, receivers, dues, ids, old_stages, stages, times, counts, errors) <> '{}' THEN
        RAISE 'a message that the turn has handled is no longer in the store';
    END IF;
    RETURN skipped;
END $$;


--
-- Name: ractor_kube_keep_1(bigint[], bigint[], text[], text[], bigint[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_keep_1(skipped bigint[], owners bigint[], keys text[], kept text[], lifetimes bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '1s'
    AS $$
BEGIN
    INSERT INTO ractor_kube_keys (key, value, expires_at)
    SELECT decode(w.key, 'base64'), decode(w.value, 'base64'), now() + w.lifetime * interval '1 ms'
    FROM unnest(owners, keys, kept, lifetimes) AS w (owner, key, value, lifetime)
    WHERE w.owner <> ALL (skipped) AND -w.owner <> ALL (skipped)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at;
    RETURN skipped;
END $$;


--
-- Name: ractor_kube_keys_1(bytea[], bigint[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_keys_1(keys bytea[], limits bigint[]) RETURNS TABLE(place bigint, value bytea, group_keys bytea[])
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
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


--
-- Name: ractor_kube_messages_1(bytea[], bigint, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_messages_1(receivers bytea[], most bigint, most_bytes bigint) RETURNS TABLE(stage bigint, receiver bytea, due bigint, id bytea, not_before bigint, attempts bigint, error text, reminder text, address bytea, body bytea, place bigint, store_time bigint)
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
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


--
-- Name: ractor_kube_micros_1(timestamp with time zone); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_micros_1(moment timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE
    AS $$ SELECT (date_part('epoch', moment) * 1000000)::bigint $$;


--
-- Name: ractor_kube_move_1(bigint[], bigint[], text[], bigint[], text[], bigint[], bigint[], bigint[], bigint[], text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_move_1(skipped bigint[], owners bigint[], receivers text[], dues bigint[], ids text[], old_stages bigint[], stages bigint[], times bigint[], counts bigint[], errors text[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '1s'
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


--
-- Name: ractor_kube_promote_1(text[], bigint[], bigint[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_promote_1(keys text[], fences bigint[], most bigint[]) RETURNS SETOF void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '1s'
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


--
-- Name: ractor_kube_scan_1(text[], bigint[], text[], bigint[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_scan_1(keys text[], fences bigint[], sweep text[], most bigint[]) RETURNS TABLE(part text, first text, second text, third text, fourth text)
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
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


--
-- Name: ractor_kube_send_1(bigint[], bigint[], text[], bigint[], text[], bigint[], bigint[], bigint[], text[], text[], text[], text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_send_1(skipped bigint[], owners bigint[], receivers text[], dues bigint[], ids text[], stages bigint[], times bigint[], counts bigint[], errors text[], names text[], addresses text[], bodies text[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '1s'
    AS $$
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


--
-- Name: ractor_kube_write_1(text[], bigint[], bigint[], bigint[], text[], text[], bigint[], text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.ractor_kube_write_1(keys text[], fences bigint[], sequences bigint[], versions bigint[], states text[], summaries text[], lifetimes bigint[], all_receipts text[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '1s'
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


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: ractor_kube_entities; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.ractor_kube_entities (
    token bigint NOT NULL,
    fence bigint NOT NULL,
    sequence bigint DEFAULT 0 NOT NULL,
    written_at timestamp with time zone,
    expires_at timestamp with time zone,
    version bigint,
    key bytea NOT NULL,
    kind text NOT NULL,
    identity text NOT NULL,
    state bytea,
    summary jsonb,
    receipts bytea
)
WITH (fillfactor='70');


--
-- Name: ractor_kube_format; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.ractor_kube_format (
    version integer NOT NULL,
    oldest_reader integer NOT NULL
);


--
-- Name: ractor_kube_keys; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.ractor_kube_keys (
    expires_at timestamp with time zone NOT NULL,
    key bytea NOT NULL,
    value bytea NOT NULL
);


--
-- Name: ractor_kube_messages; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.ractor_kube_messages (
    due bigint NOT NULL,
    not_before bigint NOT NULL,
    attempts bigint NOT NULL,
    stage bigint NOT NULL,
    id bytea NOT NULL,
    receiver bytea NOT NULL,
    address bytea NOT NULL,
    body bytea NOT NULL,
    reminder text COLLATE pg_catalog."C",
    error text
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', vacuum_truncate='false');


--
-- Data for Name: ractor_kube_entities; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.ractor_kube_entities VALUES (1798772917000004, 5912993844653497996, 2, '2027-01-01 03:08:37.077949+00', NULL, 1, '\xc0f1f4164a7e61d4476f6cd49e09af2cd4618dfd2d3ffda561437f8cd58c9716', 'account', 'full', '\xbf6563656e74731bffffffffffffffff6972656d696e6465727300ff', '{"cents": 18446744073709551615}', '\x0a31092cd96c84781e0814100219f08c5975f9630600221b10021a171215a1624f6bbf6563656e74731bffffffffffffffffff');
INSERT INTO public.ractor_kube_entities VALUES (1798772917000003, 1452914008381836039, 5, '2027-01-01 03:08:37.169503+00', NULL, 1, '\xe17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', 'account', 'ann', '\xbf6563656e7473182a6972656d696e6465727302ff', '{"cents": 42}', '\x0a1d092cd96c84781e0814100619dcfe5a75f9630600220710061a031201f7119f16c174f9630600');
INSERT INTO public.ractor_kube_entities VALUES (1, 3580435620783447681, 6, '2027-01-01 03:08:33.643156+00', NULL, 1, '\x37470a0d4aeecc57719f9da069ace2b438edebcfc9a5ec6ad4fdfd3b474747e8', '', 'header', '\x7b226964223a2230376534616564666233646138643234222c22636c7573746572223a7b226e616d65223a2273686f70222c226e616d65737061636573223a5b22766563746f722d706f737467726573225d7d7d', NULL, '\x');


--
-- Data for Name: ractor_kube_format; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.ractor_kube_format VALUES (1, 1);


--
-- Data for Name: ractor_kube_keys; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.ractor_kube_keys VALUES ('5000-01-01 00:00:00+00', '\xfc0044f6b65edbb4d8192de74aa7067334538eb6abb880a7232cf643fc538fb7', '\x0a10216345689a301a73f01e7a92e81de0281210120ea1624f6bbf6563656e7473182aff');


--
-- Data for Name: ractor_kube_messages; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.ractor_kube_messages VALUES (1798772917081759, 1798772918086725, 1, 1, '\x2b71e5e8141fba82baf2b8ea33574e33', '\xc0f1f4164a7e61d4476f6cd49e09af2cd4618dfd2d3ffda561437f8cd58c9716', '\x080112076163636f756e741a0466756c6c', '\x0a11a166437265646974bf6563656e747301ff', NULL, 'the account cannot hold that much');
INSERT INTO public.ractor_kube_messages VALUES (1798772922160322, 1798772922160322, 0, 0, '\x2b71e5e8141fba82baf2b8ea33574e34', '\xe17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', '\x080112076163636f756e741a03616e6e', '\x0a12a166437265646974bf6563656e747318c8ff1801', 'deposit 1', NULL);
INSERT INTO public.ractor_kube_messages VALUES (33421172917168659, 33421172917168659, 0, 0, '\x2b71e5e8141fba82baf2b8ea33574e35', '\xe17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71', '\x080112076163636f756e741a03616e6e', '\x0a11a166437265646974bf6563656e747307ff1801', 'deposit 2', NULL);


--
-- Name: ractor_kube_entities ractor_kube_entities_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.ractor_kube_entities
    ADD CONSTRAINT ractor_kube_entities_pkey PRIMARY KEY (key);


--
-- Name: ractor_kube_format ractor_kube_format_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.ractor_kube_format
    ADD CONSTRAINT ractor_kube_format_pkey PRIMARY KEY (version);


--
-- Name: ractor_kube_keys ractor_kube_keys_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.ractor_kube_keys
    ADD CONSTRAINT ractor_kube_keys_pkey PRIMARY KEY (key);


--
-- Name: ractor_kube_messages ractor_kube_messages_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.ractor_kube_messages
    ADD CONSTRAINT ractor_kube_messages_pkey PRIMARY KEY (stage, receiver, due, id);


--
-- Name: ractor_kube_entities_expiry; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ractor_kube_entities_expiry ON public.ractor_kube_entities USING btree (expires_at) WHERE (expires_at IS NOT NULL);


--
-- Name: ractor_kube_keys_expiry; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ractor_kube_keys_expiry ON public.ractor_kube_keys USING btree (expires_at);


--
-- Name: ractor_kube_messages_failing; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ractor_kube_messages_failing ON public.ractor_kube_messages USING btree (receiver, due, id) WHERE (error IS NOT NULL);


--
-- Name: ractor_kube_messages_reminders; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ractor_kube_messages_reminders ON public.ractor_kube_messages USING btree (((receiver || '\x'::bytea)), reminder) WHERE (reminder IS NOT NULL);


--
-- Name: ractor_kube_messages_timers; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ractor_kube_messages_timers ON public.ractor_kube_messages USING btree (not_before) WHERE (stage = 0);


--
-- PostgreSQL database dump complete
--


