-- Reading the table name and the lock template that `guard` is given.

-- Reads a name as SQL does, and failing that as the exact spelling. It needs the caller's
-- search_path, so it qualifies everything instead.
CREATE OR REPLACE FUNCTION fencepost._table(given text) RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
  parts text[] := pg_catalog.regexp_match(given, '^([^.]+)[.](.+)$');
  spelling text;
BEGIN
  FOREACH spelling IN ARRAY ARRAY[given, pg_catalog.quote_ident(given),
    pg_catalog.concat_ws('.', pg_catalog.quote_ident(parts[1]), pg_catalog.quote_ident(parts[2]))]
  LOOP
    BEGIN
      IF pg_catalog.to_regclass(spelling) IS NOT NULL THEN
        RETURN pg_catalog.to_regclass(spelling);
      END IF;
    EXCEPTION WHEN invalid_name OR syntax_error OR feature_not_supported THEN
      NULL;
    END;
  END LOOP;
  RAISE 'there is no table % in database %', given, pg_catalog.current_database()
    USING ERRCODE = 'ZF003', HINT = 'write it as in SQL: certs, billing.certs or "Certs"';
END $$;

CREATE OR REPLACE FUNCTION fencepost._key_column(guarded regclass, given text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  spellings text[] := ARRAY[given, replace(substring(given FROM '^"(.+)"$'), '""', '"'), lower(btrim(given))];
  key pg_attribute;
BEGIN
  SELECT * INTO key FROM pg_attribute
    WHERE attrelid = guarded AND attnum > 0 AND NOT attisdropped AND attname::text = ANY (spellings)
    ORDER BY array_position(spellings, attname::text COLLATE "default") LIMIT 1;
  IF NOT FOUND THEN
    RAISE 'table % has no column %', guarded, to_json(given) USING ERRCODE = 'ZF003',
      HINT = 'a template names columns in braces, as in cert:{domain}; {{ and }} are literal braces';
  ELSIF fencepost._key_type(key.atttypid) IS NULL THEN
    RAISE 'column % cannot name a lock: it has type %', quote_ident(key.attname), key.atttypid::regtype
      USING ERRCODE = 'ZF003', DETAIL = 'the text of a key must not depend on settings',
        HINT = 'use a text, integer, numeric, uuid, enum or network address column';
  ELSIF key.attgenerated = 'v' THEN
    RAISE 'column % cannot name a lock: it is a virtual generated column', quote_ident(key.attname)
      USING ERRCODE = 'ZF003', DETAIL = 'triggers cannot read such a column',
        HINT = 'use a STORED generated column, or name the columns that it is computed from';
  END IF;
  RETURN key.attname;
END $$;

-- The triggers' arguments after the guard's id: see triggers.sql.
CREATE OR REPLACE FUNCTION fencepost._compile(guarded regclass, template text) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  piece text;
  literals text := '';
  pattern text := '';
  layout text := '';
  key_columns text[] := '{}';
BEGIN
  FOR piece IN SELECT (regexp_matches(template,
    '(?x) [{][{] | [}][}] | [{]"(?:[^"]|"")+"[}] | [{][^{}]*[}] | [^{}]+ | .', 'g'))[1]
  LOOP
    IF piece IN ('{', '}') THEN
      RAISE 'the template has an unmatched %', piece USING ERRCODE = 'ZF003',
        HINT = 'a template names columns in braces, as in cert:{domain}; {{ and }} are literal braces';
    ELSIF piece LIKE '{%}' THEN
      key_columns := key_columns || fencepost._key_column(guarded, substr(piece, 2, length(piece) - 2));
      pattern := pattern || '%';
      layout := layout || '%s';
    ELSE
      piece := CASE WHEN piece IN ('{{', '}}') THEN left(piece, 1) ELSE piece END;
      literals := literals || piece;
      pattern := pattern || fencepost._like(piece);
      layout := layout || replace(piece, '%', '%%');
    END IF;
  END LOOP;
  IF layout = '' OR (literals <> '' AND NOT fencepost._is_name(convert_to(literals, 'UTF8'))) THEN
    RAISE 'the template cannot make a lock name' USING ERRCODE = 'ZF003',
      HINT = 'a name is 1 to 512 bytes of UTF-8 with no control characters';
  END IF;
  RETURN ARRAY[template, pattern, layout] || key_columns;
END $$;
