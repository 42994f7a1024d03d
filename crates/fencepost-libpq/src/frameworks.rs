//! The options that frameworks, drivers and hosts add to a Postgres URL.
//!
//! One `DATABASE_URL` often serves both an application and Fencepost. An option that says where or
//! how safely to connect is translated to libpq's. One that tunes the other program is ignored.

use crate::options::{Options, same_name};
use fencepost_core::Result;

/// Other names for libpq's options.
const ALIASES: [(&str, &str); 6] = [
    ("database", "dbname"),
    ("db", "dbname"),
    ("socket", "host"),
    ("username", "user"),
    ("currentSchema", "search_path"),
    ("schema_search_path", "search_path"),
];

/// Options that libpq lacks, and that have an effect here.
const TRANSLATED: [&str; 7] = [
    "schema",
    "search_path",
    "ssl",
    "sslaccept",
    "sslfactory",
    "sslidentity",
    "targetServerType",
];

const IGNORED: [&str; 8] = [
    // Prisma
    "connection_limit max_connection_lifetime max_idle_connection_lifetime pgbouncer pool_timeout \
     socket_timeout statement_cache_size",
    // Rails
    "advisory_locks checkout_timeout encoding idle_timeout max_connections min_connections \
     min_messages pool prepared_statements reaping_frequency reconnect statement_limit timeout",
    // Django and SQLAlchemy
    "async_fallback atomic_requests autocommit command_timeout conn_health_checks conn_max_age \
     disable_server_side_cursors engine prepare_threshold prepared_statement_cache_size \
     server_side_binding",
    // JDBC
    "assumeMinServerVersion autosave binaryTransfer cancelSignalTimeout characterEncoding \
     defaultRowFetchSize hostRecheckSeconds loadBalanceHosts loggerLevel loginTimeout \
     logServerErrorDetail preferQueryMode preparedStatementCacheQueries \
     preparedStatementCacheSizeMiB reWriteBatchedInserts serverTimezone stringtype tcpKeepAlive \
     tcpNoDelay useUnicode",
    // node-postgres and Postgres.js
    "connectionTimeoutMillis idle_in_transaction_session_timeout idleTimeoutMillis keepAlive \
     lock_timeout max max_lifetime prepare query_timeout statement_timeout uselibpqcompat",
    // Go's pgx, pq and GORM
    "binary_parameters default_query_exec_mode pool_health_check_period pool_max_conn_idle_time \
     pool_max_conn_lifetime pool_max_conns pool_min_conns statement_cache_capacity timezone",
    // Doctrine and Ecto
    "charset pool_size serverVersion",
    // Supabase and Vercel
    "pool_mode supa workaround",
];

/// The name under which to keep an option that libpq does not know.
pub(crate) fn known(text: &str) -> Option<&'static str> {
    let ignored = IGNORED.iter().flat_map(|names| names.split(' '));
    let own_names = TRANSLATED
        .into_iter()
        .chain(ignored)
        .map(|name| (name, name));
    let mut names = ALIASES.into_iter().chain(own_names);
    names.find_map(|(name, kept_as)| same_name(name, text).then_some(kept_as))
}

/// Sets libpq's options from the others that a URL has.
pub(crate) fn translate(options: &mut Options) -> Result<()> {
    const SERVER_TYPES: &[(&str, &str)] = &[
        ("any", "any"),
        ("primary", "primary"),
        ("master", "primary"),
        ("preferPrimary", "primary"),
        ("secondary", "standby"),
        ("preferSecondary", "prefer-standby"),
    ];
    if let Some(wanted) = options.choice("targetServerType", SERVER_TYPES)? {
        options.derive("target_session_attrs", wanted, "targetServerType");
    }
    // Prisma's is one name, in which letter case counts.
    if let Some(schema) = options.get("schema") {
        let quoted = format!("\"{}\"", schema.replace('"', "\"\""));
        options.derive("search_path", &quoted, "schema");
    }
    translate_ssl(options)?;
    translate_prisma_tls(options)?;
    translate_jdbc_tls(options)
}

/// `ssl` is a flag in JDBC and node-postgres, and a mode in asyncpg. It never weakens `sslmode`.
fn translate_ssl(options: &mut Options) -> Result<()> {
    let Some(value) = options.get("ssl").map(str::to_ascii_lowercase) else {
        return Ok(());
    };
    let mode = match value.as_str() {
        "true" | "1" => "require",
        "false" | "0" => "disable",
        mode => mode,
    };
    let replaces =
        options.get("sslmode").is_none() || (mode != "disable" && !requires_tls(options)?);
    if replaces {
        options.derive("sslmode", mode, "ssl");
    }
    Ok(())
}

fn translate_prisma_tls(options: &mut Options) -> Result<()> {
    if options.get("sslidentity").is_some() {
        return Err(options
            .invalid("sslidentity", "is not supported")
            .hint("convert the PKCS #12 file to PEM, and give sslcert and sslkey"));
    }
    let choices = [("strict", true), ("accept-invalid-certs", false)];
    let Some(is_strict) = options.choice("sslaccept", &choices)? else {
        return Ok(());
    };
    // Prisma's sslcert is the server's CA.
    if let (Some(ca), None) = (
        options.get("sslcert").map(String::from),
        options.get("sslkey"),
    ) {
        options.derive("sslrootcert", &ca, "sslcert");
        options.derive("sslcert", "", "sslaccept");
    }
    if is_strict {
        options.derive("sslmode", "verify-full", "sslaccept");
        trust_the_system_by_default(options, "sslaccept");
    } else {
        skip_verification(options, "sslaccept");
    }
    Ok(())
}

fn translate_jdbc_tls(options: &mut Options) -> Result<()> {
    match options
        .get("sslfactory")
        .and_then(|class| class.strip_prefix("org.postgresql.ssl."))
    {
        Some("LibPQFactory") => {}
        Some("NonValidatingFactory") => skip_verification(options, "sslfactory"),
        Some("DefaultJavaSSLFactory") => {
            options.derive("sslmode", "verify-full", "sslfactory");
            trust_the_system_by_default(options, "sslfactory");
        }
        _ if options.get("sslfactory").is_none() => {}
        _ => {
            return Err(options
                .invalid(
                    "sslfactory",
                    "names a Java class that has no counterpart here",
                )
                .hint("remove it, and use sslmode and sslrootcert"));
        }
    }
    Ok(())
}

fn trust_the_system_by_default(options: &mut Options, source: &str) {
    if options.get("sslrootcert").is_none() {
        options.derive("sslrootcert", "system", source);
    }
}

/// It changes only `require`: `verify-ca` and `verify-full` still verify.
fn skip_verification(options: &mut Options, source: &str) {
    if options.get("sslmode") == Some("require") {
        options.derive("sslmode", "no-verify", source);
    }
}

fn requires_tls(options: &Options) -> Result<bool> {
    Ok(crate::ssl::Mode::of(options)?.is_some_and(crate::ssl::Mode::requires_tls))
}
