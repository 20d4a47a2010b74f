-- Text columns hold the inside of a JSON string, and `data` holds JSON as text: `text` and `jsonb` refuse NUL,
-- and `jsonb` reorders keys, which would change a model's prompt.

CREATE TABLE harness.journal_versions (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now());

CREATE TABLE harness.sessions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session text NOT NULL UNIQUE,
    updated float8 NOT NULL DEFAULT 0,
    status text NOT NULL DEFAULT 'new',
    reason text,
    task text NOT NULL DEFAULT '',
    parent text,
    last_seq integer NOT NULL DEFAULT 0,
    holder bigint,                          -- the advisory lock that the owning process holds while it lives
    lease bigint,                           -- which of that process's leases
    owner text,                             -- the process, in words
    batch integer NOT NULL DEFAULT 0,       -- how many appends the lease has made
    batch_seq integer NOT NULL DEFAULT 0    -- where the last of them began
) WITH (fillfactor = 80);
CREATE INDEX sessions_by_time ON harness.sessions (updated);
CREATE INDEX sessions_by_holder ON harness.sessions (holder) WHERE holder IS NOT NULL;

CREATE TABLE harness.events (
    id bigint NOT NULL,
    seq integer NOT NULL,
    type text NOT NULL,
    ref text,
    time float8 NOT NULL,
    data text NOT NULL,
    post bigint,                            -- identifies a post, so that a repeated one is stored once
    followed_by text NOT NULL DEFAULT '',   -- the type of a later event with this ref, as a request's decision
    PRIMARY KEY (id, seq)
);
CREATE UNIQUE INDEX events_by_ref ON harness.events (ref, type, id) WHERE ref IS NOT NULL;
CREATE INDEX events_by_follower ON harness.events (type, followed_by) WHERE ref IS NOT NULL;

CREATE FUNCTION harness.is_alive(holder bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT holder IS NOT NULL AND NOT pg_try_advisory_xact_lock_shared(holder)
$$;

-- Each function below may be called again with the same arguments, if its reply was lost.

-- Returns the live owner that stands in the way, if there is one.
CREATE FUNCTION harness.acquire(name text, new_holder bigint, new_lease bigint, new_owner text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    s harness.sessions;
BEGIN
    INSERT INTO harness.sessions AS old (session, holder, lease, owner) VALUES (name, new_holder, new_lease, new_owner)
    ON CONFLICT (session) DO UPDATE SET holder = new_holder, lease = new_lease, owner = new_owner, batch = 0
    WHERE old.holder IS NULL OR (old.holder <> new_holder AND NOT harness.is_alive(old.holder));
    SELECT * INTO s FROM harness.sessions WHERE session = name;
    RETURN CASE WHEN (s.holder, s.lease) <> (new_holder, new_lease) THEN s.owner END;
END $$;

-- Gives up a process's leases from `first` to `last`, except those in `kept`.
CREATE FUNCTION harness.release(old_holder bigint, first bigint, last bigint, kept bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    empty bigint[];
BEGIN
    WITH freed AS (
        UPDATE harness.sessions SET holder = NULL, lease = NULL, owner = NULL
        WHERE holder = old_holder AND lease BETWEEN first AND last AND lease <> ALL (kept) RETURNING id, last_seq
    ) SELECT array_agg(id) INTO empty FROM freed WHERE last_seq = 0;
    IF empty IS NOT NULL THEN
        DELETE FROM harness.sessions WHERE id = ANY (empty);
    END IF;
END $$;

-- `added` is an array of [type, ref, time, data]. The caller has locked the session's row.
CREATE FUNCTION harness.store(s harness.sessions, added jsonb, changes jsonb, post_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO harness.events
    SELECT s.id, s.last_seq + n, e ->> 0, e ->> 1, (e ->> 2)::float8, e ->> 3, post_id
    FROM jsonb_array_elements(added) WITH ORDINALITY AS given (e, n);
    IF jsonb_path_exists(added, 'strict $[*][1] ? (@ != null)') THEN
        UPDATE harness.events e SET followed_by = later.type FROM harness.events later
        WHERE later.id = s.id AND later.seq > s.last_seq AND e.ref = later.ref AND e.id = s.id AND e.seq < later.seq;
    END IF;
    s := jsonb_populate_record(s, changes);
    UPDATE harness.sessions SET
        last_seq = s.last_seq + jsonb_array_length(added), batch = s.batch, batch_seq = s.batch_seq,
        updated = s.updated, status = s.status, reason = s.reason, task = s.task, parent = s.parent
    WHERE id = s.id;
END $$;

-- Returns the seq of the first event, or nothing if the lease is stale.
CREATE FUNCTION harness.append(
    name text, my_holder bigint, my_lease bigint, number integer, added jsonb, changes jsonb
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    s harness.sessions;
BEGIN
    SELECT * INTO s FROM harness.sessions WHERE session = name AND holder = my_holder AND lease = my_lease FOR UPDATE;
    IF s.batch < number - 1 THEN
        RAISE 'it has lost committed events of session %, as after a failover to a replica that lagged', name;
    ELSIF s.batch = number - 1 THEN
        s.batch := number;
        s.batch_seq := s.last_seq + 1;
        PERFORM harness.store(s, added, changes, NULL);
    END IF;
    RETURN s.batch_seq;
END $$;

-- Returns the event's seq, or nothing if the session is unknown or has an event with that type and ref.
CREATE FUNCTION harness.post(name text, post_id bigint, added jsonb, changes jsonb) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    s harness.sessions;
    earlier integer;
BEGIN
    SELECT * INTO s FROM harness.sessions WHERE session = name AND last_seq > 0 FOR UPDATE;
    SELECT seq INTO earlier FROM harness.events WHERE id = s.id AND post = post_id;
    IF s.id IS NULL OR earlier IS NOT NULL
        OR EXISTS (SELECT FROM harness.events WHERE type = added -> 0 ->> 0 AND ref = added -> 0 ->> 1 AND id = s.id)
    THEN
        RETURN earlier;
    END IF;
    PERFORM harness.store(s, added, changes, post_id);
    RETURN s.last_seq + 1;
END $$;

CREATE FUNCTION harness.delete(name text, OUT deleted boolean, OUT live_owner text) LANGUAGE plpgsql AS $$
DECLARE
    s harness.sessions;
BEGIN
    SELECT * INTO s FROM harness.sessions WHERE session = name FOR UPDATE;
    IF harness.is_alive(s.holder) THEN
        live_owner := s.owner;
    ELSE
        DELETE FROM harness.events WHERE id = s.id;
        DELETE FROM harness.sessions WHERE id = s.id;
        deleted := s.last_seq > 0;
    END IF;
END $$;
