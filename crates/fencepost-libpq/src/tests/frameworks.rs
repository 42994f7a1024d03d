use testkit::{Certificates, Postgres};

use super::ErrorKind::{Denied, InvalidInput};
use super::encryption::{ENCRYPTED, url};
use super::{Account, assert_says};
use crate::is_url;

#[test]
fn urls_of_frameworks_and_hosts_name_the_same_database() {
    for url in [
        "postgresql+psycopg://u@db/d",
        "postgresql+asyncpg://u@db/d?ssl=require&prepared_statement_cache_size=0",
        "postgis://u@db/d?conn_max_age=600&currentSchema=app",
        "JDBC:postgresql://db/d?user=u&password=p@ss&ssl&ApplicationName=a&reWriteBatchedInserts=true",
        "jdbc:postgresql://db/d?user=u&targetServerType=primary&connectTimeout=5&prepareThreshold=0",
        "postgresql://u@db/d?schema=public&pgbouncer=true&connection_limit=1&pool_timeout=0",
        "postgres://u@db/d?pool=5&encoding=unicode&prepared_statements=false",
        "postgres://db?username=u&database=d&sslmode=no-verify&uselibpqcompat=true",
        "postgres://u@db/d?sslmode=require&channel_binding=require&options=endpoint=ep-a-1",
        "postgres://u@db/d?sslmode=require&supa=base-pooler.x",
        "pgsql://u@db/d?serverVersion=16&charset=utf8",
    ] {
        assert!(is_url(url), "{url}");
        let target = Account::new().parse(url).unwrap();
        assert_eq!(target.to_string(), "postgres://u@db:5432/d", "{url}");
    }
    for other in [
        "jdbc:mysql://db",
        "postgres",
        "postgres+a/b://c",
        "./postgres://db",
    ] {
        assert!(!is_url(other), "{other}");
    }
}

#[test]
fn a_schema_becomes_a_search_path() {
    for (option, path) in [
        ("schema=My%22App", r#""My""App""#),
        ("currentSchema=a,b", "a,b"),
    ] {
        let target = Account::new()
            .parse(&format!("postgres://db?{option}"))
            .unwrap();
        assert_eq!(target.search_path(), Some(path));
    }
}

#[test]
fn what_cannot_be_translated_is_refused() {
    for (option, phrase) in [
        ("pgbounce=true", "unknown option \"pgbounce\""),
        ("ssl=maybe", "(from the URL's ssl) must be one of"),
        ("sslidentity=client.p12", "give sslcert and sslkey"),
        ("sslfactory=com.example.Pinned", "Java class"),
        ("sslnegotiation=direct", "needs sslmode=require"),
    ] {
        let error = Account::new()
            .parse(&format!("postgres://db?{option}"))
            .unwrap_err();
        assert_says(&error, InvalidInput, phrase);
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn other_spellings_of_tls_check_as_much_as_they_say() {
    let (postgres, account) = (Postgres::shared(), Account::new());
    account.copy(&Certificates::new(&[]).ca(), ".postgresql/root.crt");
    let ca = postgres.certificates().ca().display().to_string();
    for (options, encrypted) in [
        ("sslmode=no-verify", "true"),
        (
            "ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory",
            "true",
        ),
        ("sslmode=require&sslaccept=accept_invalid_certs", "true"),
        (&format!("sslaccept=strict&sslcert={ca}"), "true"),
        ("ssl=false", "false"),
    ] {
        let url = url(postgres, "localhost", options);
        assert_eq!(account.ask(&url, ENCRYPTED).await, encrypted, "{options}");
    }
    for (options, phrase) in [
        ("sslaccept=strict", "not signed by a trusted CA"),
        ("sslmode=require&ssl=false", "not signed by a trusted CA"),
        (
            &format!("sslmode=verify-full&ssl=true&sslrootcert={ca}"),
            "another host name",
        ),
    ] {
        account
            .fails(&url(postgres, "127.0.0.1", options), Denied, phrase)
            .await;
    }
}
