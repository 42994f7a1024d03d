use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Account, Environment, ErrorKind, Target, assert_says};

#[test]
fn urls_name_what_they_name_in_libpq() {
    for (url, shown) in [
        ("postgres://db", "me@db:5432/me"),
        (" PostgreSQL://u:sesame@db:1/d\n", "u@db:1/d"),
        ("postgres://u:se@sa?me#@db/d?", "u@db:5432/d"),
        ("postgres://u@a,b:2,[::1]:3/d", "u@a:5432,b:2,[::1]:3/d"),
        (
            "postgres://u@a/d?host=b,c&port=7&USER=v&dbname=e",
            "v@b:7,c:7/e",
        ),
        (
            "postgres://a/d?user=me@example&password=sesame",
            "me%40example@a:5432/d",
        ),
        ("postgres://%2Frun%2Fpg:9/d", "me@/d?host=/run/pg&port=9"),
        ("postgres:///d?host=/run/pg", "me@/d?host=/run/pg&port=5432"),
        (
            "postgres://?hostaddr=127.0.0.1&gssencmode=prefer&sslmode=Verify_Full",
            "me@127.0.0.1:5432/me",
        ),
    ] {
        assert_eq!(
            Account::new().parse(url).unwrap().to_string(),
            format!("postgres://{shown}")
        );
    }
}

#[test]
fn no_host_means_the_default_socket_which_is_localhost_in_the_password_file() {
    let target = Account::new().parse("postgres://").unwrap();
    assert!(target.0.hosts[0].is_socket());
    assert_eq!(target.0.hosts[0].name_in_passfile(), "localhost");
}

#[test]
fn mistakes_are_named_and_passwords_are_not() {
    for (url, phrase) in [
        ("host=db password=sesame", "starts with postgres://"),
        (
            "postgres://u:sesame/d",
            "port (from the URL) must be a number",
        ),
        ("postgres://u:1/sesame@db/d", "@ after the first /"),
        ("postgres://db:1?password=open@sesame", "unclear"),
        ("postgres://u:sesame%@db", "two hex digits"),
        ("postgres://u:sesame%00@db", "zero byte"),
        ("postgres://db?password=open&sesame=1", "option is unknown"),
        ("postgres://db?password=open&sesame", "no ="),
        ("postgres://db?sslmod=require", "unknown option \"sslmod\""),
        (
            "postgres://db?sslmode=sesame",
            "must be one of disable, allow",
        ),
        (
            "postgres://db?sslpassword=sesame",
            "sslpassword (from the URL) is not supported",
        ),
        (
            "postgres://db?gssencmode=require",
            "set it to disable or prefer",
        ),
        (
            "postgres://db?sslrootcert=system&sslmode=require",
            "must be verify-full",
        ),
        ("postgres://db?connect_timeout=soon", "not a whole number"),
        (
            "postgres://u@db/d&password=sesame",
            "options come after a ?",
        ),
        ("postgres://db?user=u;password=sesame", "put & between"),
        ("postgres://u%3Asesame@db", "plain : between"),
        ("postgres://db:0", "1 to 65535"),
        ("postgres://::1/d", "in brackets"),
        ("postgres://[::1/d", "[::1]:5432"),
        ("postgres://a,b,c?port=1,2", "one for each host"),
        (
            "postgres://a,b?hostaddr=127.0.0.1",
            "one address for each host",
        ),
        ("postgres://?service=absent", "\"absent\" is not defined"),
    ] {
        assert_says(
            &Account::new().parse(url).unwrap_err(),
            ErrorKind::InvalidInput,
            phrase,
        );
    }
    let error = Account::new()
        .with("PGSSLCRL", "list")
        .parse("postgres://db")
        .unwrap_err();
    assert_says(&error, ErrorKind::InvalidInput, "sslcrl (from PGSSLCRL)");
}

#[test]
fn the_url_beats_the_service_which_beats_the_variables() {
    let account = Account::new()
        .with("PGSERVICE", "locks")
        .with("PGHOST", "variable")
        .with("PGUSER", "variable")
        .with("PGDATABASE", "variable");
    let services = "[bad]\nsesame\n[locks]\n# note\n host=service\nuser=service\n[next]\nport=1\n";
    account.write(".pg_service.conf", services);
    let target = account.parse("postgres://url").unwrap();
    assert_eq!(target.to_string(), "postgres://service@url:5432/variable");
    let error = account.parse("postgres://?service=bad").unwrap_err();
    assert_says(&error, ErrorKind::InvalidInput, "line 2 of");

    let system = account.write("etc/pg_service.conf", "[shared]\nport=2");
    let account = account.with("PGSYSCONFDIR", system.parent().unwrap().display());
    assert_eq!(
        account.parse("postgres://?service=shared").unwrap().0.hosts[0].port,
        2
    );
}

#[test]
fn socket_options_reach_the_driver_in_libpq_units() {
    let url = "postgres://db?keepalives=0&keepalives_idle=1&keepalives_interval=2\
               &keepalives_count=3&tcp_user_timeout=4&connect_timeout=0";
    let settings = Account::new().parse(url).unwrap().0;
    assert!(!settings.driver.get_keepalives());
    assert_eq!(
        settings.driver.get_keepalives_idle(),
        Duration::from_secs(1)
    );
    assert_eq!(
        settings.driver.get_keepalives_interval(),
        Some(Duration::from_secs(2))
    );
    assert_eq!(settings.driver.get_keepalives_retries(), Some(3));
    assert_eq!(
        settings.driver.get_tcp_user_timeout(),
        Some(&Duration::from_millis(4))
    );
    assert_eq!(settings.timeout, None);
}

fn parse(url: &str) -> fencepost_core::Result<Target> {
    Target::parse_in(
        url,
        &Environment {
            user: Some("me".into()),
            ..Environment::default()
        },
    )
}

/// The error, or else all that a later message could quote.
fn everything_shown(url: &str) -> String {
    let options = crate::url::parse(url).unwrap_or_default();
    let quoted = ["sslrootcert", "search_path"].map(|name| options.get(name));
    format!("{:?} {quoted:?}", parse(url))
}

#[test]
fn an_account_without_a_home_or_a_name_needs_only_a_user_in_the_url() {
    let account = Account::new();
    let system = account.write("etc/pg_service.conf", "[s]\nhost=db");
    for home in [None, Some("/dev/null".into())] {
        let folder = system.parent().unwrap().display().to_string();
        let environment = Environment {
            variables: [("PGSYSCONFDIR".into(), folder)].into(),
            home,
            user: None,
        };
        let target = Target::parse_in("postgres://u@?service=s", &environment).unwrap();
        assert_eq!(target.to_string(), "postgres://u@db:5432/u");
        assert!(target.0.ssl.load().unwrap().is_some());
        let error = Target::parse_in("postgres://db", &environment).unwrap_err();
        assert_says(&error, ErrorKind::InvalidInput, "set PGUSER");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), cases: 1000, ..Default::default() })]

    #[test]
    fn escaped_text_reads_back(parts in prop::array::uniform3("[ -~é\n]{1,12}"), port in 1..=u16::MAX) {
        // Shown without its password, such a user would look like both together.
        prop_assume!(!parts[0].contains(':'));
        let [user, password, dbname] = parts.each_ref().map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        for url in [
            format!("postgres://{user}:{password}@[::1]:{port}/{dbname}"),
            format!("postgres://?password={password}&port={port}&dbname={dbname}&user={user}&host=::1"),
        ] {
            let target = parse(&url).unwrap();
            prop_assert_eq!(target.0.driver.get_password(), Some(parts[1].as_bytes()));
            let shown = parse(&target.to_string()).unwrap().0;
            prop_assert_eq!((&shown.user, &shown.dbname), (&parts[0], &parts[2]));
            prop_assert_eq!((&*shown.hosts[0].name, shown.hosts[0].port), ("::1", port));
            prop_assert_eq!(shown.driver.get_password(), None);
        }
    }

    #[test]
    fn a_password_after_a_wrong_separator_is_never_shown(
        start in "(u@|)db(|:1)(|/|/d)(|\\?(user|host|dbname|service|sslrootcert|schema)=x)",
        separator in "[&?;,# /:]|%3F|%26|&amp;|",
        label in "password=|PASSWORD=|pwd=|password%3D|password:",
        end in "|==|&sslmode=require|@x",
    ) {
        let url = format!("postgres://{start}{separator}{label}ZZ{end}");
        prop_assert!(!everything_shown(&url).contains("ZZ"), "{url}");
    }

    #[test]
    fn one_wrong_separator_never_shows_the_password(
        url in prop::sample::select(&[
            "postgres://u:ZZ@db:1/d?sslmode=require",
            "postgres://u:ZZ@db",
            "jdbc:postgresql://db/d?user=u&password=ZZ&ssl=true",
            "postgres://u@db:1?password=ZZ",
        ][..]),
        which: prop::sample::Index,
        // Not an @ for the colon: `me@example` is a usual name for a user.
        typed in "[&?;#/:= ]|%3A",
    ) {
        let separators = Vec::from_iter(url.match_indices(['&', '?', '/', ':', '=', '@']));
        let (at, _) = *which.get(&separators);
        let url = format!("{}{typed}{}", &url[..at], &url[at + 1..]);
        prop_assert!(!everything_shown(&url).contains("ZZ"), "{url}");
    }

    #[test]
    fn an_unescaped_password_is_never_shown(password in r"(ZZ|[1:/?@&=%,#\[\] é]){1,8}") {
        for url in [
            format!("postgres://u:{password}@db/d"),
            format!("postgres://u:{password}@db:1?sslmode=require"),
            format!("postgres://db:1?password={password}"),
            format!("postgres://u@db/d?password={password}"),
        ] {
            let shown = format!("{:?}", parse(&url));
            prop_assert!(!shown.contains("ZZ"), "{url} gave {shown}");
        }
    }
}
