-- Who holds and who waits.

CREATE OR REPLACE FUNCTION list(_first bytea, _last bytea) RETURNS json LANGUAGE sql AS $$
    SELECT coalesce(json_agg(listed ORDER BY token), '[]') FROM (
        SELECT encode(e.name, 'base64') AS name, e.id, e.mode, e.token, encode(e.host, 'base64') AS host,
            e.pid, millis(clock_timestamp() - e.added_at) AS age_ms,
            encode(e.value, 'base64') AS value, e.waited_ms, millis(l.ends_at - clock_timestamp()) AS lease_left_ms,
            CASE WHEN e.revoked_at IS NOT NULL OR l.ended OR l.ends_at <= clock_timestamp() THEN
                millis(least(e.revoked_at, l.ends_at) + e.delay - clock_timestamp())
            END AS delay_ms
        FROM entries e JOIN leases l ON l.id = e.lease
        WHERE e.name BETWEEN _first AND _last
    ) listed WHERE delay_ms IS DISTINCT FROM 0
$$;

-- For dashboards: who holds each lock and who waits, by the rule of lock/queue.rs.
CREATE OR REPLACE VIEW locks AS
WITH leased AS (
    SELECT e.*, l.ends_at, least(e.revoked_at, l.ends_at) + e.delay AS delay_ends_at,
        e.revoked_at IS NULL AND NOT l.ended AND l.ends_at > statement_timestamp() AS is_live
    FROM entries e JOIN leases l ON l.id = e.lease
)
SELECT
    -- Another encoding may have no way to show a name.
    CASE getdatabaseencoding() WHEN 'UTF8' THEN convert_from(name, 'UTF8') ELSE encode(name, 'escape') END AS lock,
    CASE
        WHEN NOT is_live THEN 'delaying'
        WHEN min(mode) OVER queue <> max(mode) OVER queue THEN 'waiting'
        WHEN mode = 's' THEN 'holding'
        -- A lock-delay counts as ahead only where there is room for one holder.
        WHEN count(*) FILTER (WHERE is_live OR capacity(mode) = 1) OVER queue <= capacity(mode) THEN 'holding'
        ELSE 'waiting'
    END AS state,
    CASE mode WHEN 'x' THEN 'exclusive' WHEN 's' THEN 'shared' ELSE 'permits' END AS mode,
    token, encode(host, 'escape') AS host, pid, added_at AS since,
    CASE WHEN is_live THEN ends_at ELSE delay_ends_at END AS ends_at,
    CASE getdatabaseencoding() WHEN 'UTF8' THEN convert_from(value, 'UTF8') ELSE encode(value, 'escape') END AS value
FROM leased WHERE is_live OR delay_ends_at > statement_timestamp()
WINDOW queue AS (PARTITION BY name ORDER BY is_live, token);
