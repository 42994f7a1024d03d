-- No role can reach these without USAGE on the schema, and _require_grant checks who changes them.
-- An upgrade grants only what is new, since an administrator may have revoked some of the rest.

IF installed = 0 THEN
  GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA fencepost TO PUBLIC;
  GRANT SELECT ON fencepost._marks, fencepost.marks, fencepost._guards, fencepost.guards, fencepost._locks
    TO PUBLIC;
END IF;
GRANT EXECUTE ON FUNCTION fencepost._require_grant, fencepost._require_primary, fencepost._require_issuer,
  fencepost._refuse_stale, fencepost._sent_store, fencepost._describe_issuer,
  fencepost.guard(regclass, text, text, boolean) TO PUBLIC;
GRANT SELECT ON fencepost._issuers TO PUBLIC;

IF pg_catalog.current_setting('role') <> original_role THEN
  PERFORM pg_catalog.set_config('role', original_role, true);
END IF;

END IF; -- The fence now has format 2.
