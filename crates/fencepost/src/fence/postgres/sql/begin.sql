-- Fencepost's fence for Postgres. This installs or upgrades it; running it again changes nothing.
-- Names that start with "_" are private.
--
-- Calls are often assigned to `unused`, because PERFORM runs a query, which is slower and is
-- printed as context with every refusal.

DO $install$
DECLARE
  installed int := 0;
  fence_owner oid;
  original_role text := pg_catalog.current_setting('role');
BEGIN

PERFORM pg_catalog.pg_advisory_xact_lock(7378424965185301871);
-- Opening a catalog makes this backend notice what an installer ahead of it committed.
PERFORM FROM pg_catalog.pg_namespace LIMIT 1;

IF pg_catalog.current_setting('server_version_num')::int < 140000 THEN
  RAISE 'the fence needs Postgres 14 or later' USING ERRCODE = 'ZF005';
ELSIF pg_catalog.to_regnamespace('fencepost') IS NULL THEN
  CREATE SCHEMA fencepost;
ELSIF pg_catalog.to_regprocedure('fencepost._require_version(int)') IS NOT NULL THEN
  installed := fencepost.version();
  SELECT proowner INTO fence_owner FROM pg_catalog.pg_proc WHERE oid = 'fencepost.version()'::regprocedure;
END IF;

IF installed >= 2 THEN
  PERFORM fencepost._require_version(2);
ELSIF NOT pg_catalog.pg_has_role(fence_owner, 'USAGE') THEN
  -- Not an error: an application may run this at each start, and format 1 still serves it.
  RAISE WARNING 'the fence stays at format %: only role % can upgrade it', installed, fence_owner::regrole;
  RETURN;
ELSE

-- The functions run with their owner's rights, so new objects must have the same owner.
IF pg_catalog.pg_get_userbyid(fence_owner) <> current_user AND installed > 0 THEN
  PERFORM pg_catalog.set_config('role', pg_catalog.pg_get_userbyid(fence_owner), true);
END IF;
