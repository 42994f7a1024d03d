-- The fence rule. This mirrors the library's, and one test suite runs on both.

-- `written` is the guarded table whose trigger refuses, if any.
CREATE OR REPLACE FUNCTION fencepost._refuse(code text, written regclass, cause text, hint text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RAISE USING ERRCODE = code, HINT = hint,
    MESSAGE = concat('write to ' || written::text || ' refused: ', cause);
END $$;

-- People run the command that a message names, so `advance` appears only with a sign that the
-- store went backwards: a token that was issued twice, or a grant that is stale from the start.
CREATE OR REPLACE FUNCTION fencepost._refuse_stale(
  given fencepost._sequencer, marked bigint, written regclass, is_entering boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  took_over text := 'a newer holder took over, and nothing needs fixing';
  entered text := format('token %s entered this fence for lock %s; nothing was written',
    marked, to_json(fencepost._text(given.name)));
  advance text := format('the store was restored or failed over: run `fencepost advance --above %s`', marked);
  unused text;
BEGIN
  unused := fencepost._refuse('ZF001', written, format('token %s is stale', given.token), CASE
    WHEN given.token = marked THEN
      format(E'another grant with %s\na token was issued twice, so %s', entered, advance)
    WHEN is_entering THEN
      format(E'if this holder lost its lock, %s\n%s\nif new grants are refused too, %s', took_over, entered, advance)
    ELSE format(E'%s\n%s', took_over, entered) END);
END $$;

-- True if the mark is this grant, false if the grant may enter. Anything else is an error.
CREATE OR REPLACE FUNCTION fencepost._has_entered(given fencepost._sequencer, written regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  mark fencepost._marks;
  unused text;
BEGIN
  IF given.mode <> 'x' THEN
    unused := fencepost._refuse('ZF002', written, format('the grant is not exclusive (%s)',
        CASE given.mode WHEN 's' THEN 'shared' WHEN 'p1' THEN '1 permit'
          ELSE substr(given.mode, 2) || ' permits' END),
      'only exclusive grants enter a fence');
  END IF;
  SELECT * INTO mark FROM fencepost._marks WHERE name = given.name;
  IF NOT FOUND THEN
    unused := fencepost._require_issuer(given, written);
    RETURN false;
  ELSIF (mark.issuer, mark.token, mark.grant_id) = (given.issuer, given.token, given.grant_id) THEN
    RETURN true;
  END IF;

  IF (fencepost._is_id(mark.issuer) AND (num_nulls(mark.token, mark.grant_id) = 2
      OR (mark.token > 0 AND fencepost._is_id(mark.grant_id)))) IS NOT TRUE THEN
    unused := fencepost._refuse('ZF005', written,
      format('the mark of lock %s is damaged', to_json(fencepost._text(given.name))),
      'stop the holders of this lock, then replace the mark with `fencepost fence reset`');
  ELSIF mark.issuer <> given.issuer THEN
    unused := fencepost._refuse_issuer(written,
      format('lock %s', to_json(fencepost._text(given.name))), mark.issuer, given.issuer);
  ELSIF given.token <= mark.token THEN
    unused := fencepost._refuse_stale(given, mark.token, written, false);
  END IF;
  RETURN false;
END $$;
