-- The query behind `fence show`'s warnings. It is not installed, so that it works on every format.

SET LOCAL search_path = pg_catalog, pg_temp;
SELECT format('the fence has format %s, which lacks some checks: run `fencepost fence install URL` as role %s',
    fencepost.version(), proowner::regrole)
  FROM pg_proc WHERE oid = 'fencepost.version()'::regprocedure AND fencepost.version() < 2
UNION ALL
SELECT format('table %s is only audited: the server''s log has a warning for each transaction that would fail', guarded)
  FROM fencepost._guards WHERE starts_with(id, 'audit')
UNION ALL
SELECT format('the guard on %s does not fully cover %s: run `fencepost fence guard` again with --lock %L',
    guarded, string_agg(member::text, ', ' ORDER BY member::text), template)
  FROM fencepost._guards root, fencepost._family(guarded) member
  WHERE NOT EXISTS (SELECT FROM pg_inherits JOIN fencepost._guards parent ON parent.guarded = inhparent
      WHERE inhrelid = root.guarded)
    AND 2 > (SELECT count(*) FROM pg_trigger WHERE tgrelid = member AND tgenabled IN ('O', 'A')
      AND tgfoid IN ('fencepost._before_statement'::regproc, 'fencepost._after_row'::regproc))
  GROUP BY guarded, template
ORDER BY 1
