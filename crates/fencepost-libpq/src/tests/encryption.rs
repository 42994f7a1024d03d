use std::process::Command;

use testkit::process::{Scratch, find, output};
use testkit::{Certificates, PgBouncer, Postgres};

use super::ErrorKind::{Denied, InvalidInput};
use super::{Account, chmod};

pub(super) const ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

/// The server's certificate names `localhost`, and not 127.0.0.1.
pub(super) fn url(postgres: &Postgres, host: &str, options: &str) -> String {
    let (password, port) = (Postgres::PASSWORD, postgres.port());
    format!("postgres://postgres:{password}@{host}:{port}/?hostaddr=127.0.0.1&{options}")
}

fn shared(options: &str) -> String {
    url(Postgres::shared(), "localhost", options)
}

fn url_of_role_that(need: &str) -> String {
    let database = Postgres::shared().database();
    let role = database.role();
    database.sql(&format!("GRANT {need} TO {}", role.name()));
    role.url()
}

fn trusting(certificates: &Certificates) -> Account {
    let account = Account::new();
    account.copy(&certificates.ca(), ".postgresql/root.crt");
    account
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn each_mode_encrypts_as_in_libpq() {
    let account = trusting(Postgres::shared().certificates());
    for (options, encrypted) in [
        ("sslmode=disable", "false"),
        ("sslmode=allow", "false"),
        ("", "true"),
        ("sslmode=require", "true"),
        ("sslmode=verify-ca", "true"),
        ("sslmode=verify-full&channel_binding=require", "true"),
    ] {
        assert_eq!(
            account.ask(&shared(options), ENCRYPTED).await,
            encrypted,
            "{options}"
        );
    }
    account
        .fails(
            &shared("sslmode=disable&channel_binding=require"),
            Denied,
            "channel binding",
        )
        .await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn only_allow_and_prefer_try_the_other_way() {
    let (tls, plain) = (
        url_of_role_that("needs_tls"),
        url_of_role_that("needs_plaintext"),
    );
    let account = Account::new();
    assert_eq!(
        account
            .ask(&format!("{tls}?sslmode=allow"), ENCRYPTED)
            .await,
        "true"
    );
    assert_eq!(
        account
            .ask(&format!("{plain}?sslmode=prefer"), ENCRYPTED)
            .await,
        "false"
    );
    account
        .fails(&format!("{tls}?sslmode=disable"), Denied, "pg_hba.conf")
        .await;
    account
        .fails(&format!("{plain}?sslmode=require"), Denied, "pg_hba.conf")
        .await;
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer"]
async fn a_server_without_tls_is_refused_if_tls_is_required() {
    let url = Postgres::shared()
        .database()
        .url_via(PgBouncer::shared().port());
    assert_eq!(
        Account::new()
            .ask(&format!("{url}&sslmode=prefer"), "1")
            .await,
        "1"
    );
    Account::new()
        .fails(&format!("{url}&ssl=true"), Denied, "offers no TLS")
        .await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_wrong_host_name_fails_only_verify_full() {
    let account = trusting(Postgres::shared().certificates());
    let url = |options| url(Postgres::shared(), "127.0.0.1", options);
    assert_eq!(
        account.ask(&url("sslmode=verify-ca"), ENCRYPTED).await,
        "true"
    );
    account
        .fails(&url("sslmode=verify-full"), Denied, "another host name")
        .await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_untrusted_certificate_fails_wherever_there_is_a_ca_to_check() {
    let account = trusting(&Certificates::new(&["localhost"]));
    for options in [
        "sslmode=require",
        "sslmode=verify-ca",
        "sslmode=verify-full",
        "sslrootcert=system",
    ] {
        account
            .fails(&shared(options), Denied, "not signed by a trusted CA")
            .await;
    }
    assert_eq!(
        account.ask(&shared("sslmode=prefer"), ENCRYPTED).await,
        "false"
    );
    assert_eq!(
        Account::new()
            .ask(&shared("sslmode=require"), ENCRYPTED)
            .await,
        "true"
    );
}

#[tokio::test]
async fn bad_tls_files_are_named_before_connecting() {
    let (account, certificates) = (Account::new(), Certificates::new(&["localhost"]));
    let url = format!(
        "postgres://127.0.0.1:{}?sslmode=require",
        testkit::free_port()
    );
    let text = account.write("text", "sesame").display().to_string();
    let cert = certificates.client_cert().display().to_string();
    let other_key = certificates.server_key().display().to_string();
    let open_key = account.copy(&certificates.client_key(), "key");
    chmod(&open_key, 0o644);
    for (options, phrase) in [
        ("sslmode=verify-ca".into(), "no CA to verify"),
        (format!("sslrootcert={text}.absent"), "No such file"),
        (format!("sslrootcert={text}"), "no certificate in PEM form"),
        (format!("sslcert={cert}"), "has no key"),
        (
            format!("sslcert={cert}&sslkey={text}"),
            "no unencrypted private key",
        ),
        (
            format!("sslcert={cert}&sslkey={other_key}"),
            "must be the key of",
        ),
        (
            format!("sslcert={cert}&sslkey={}", open_key.display()),
            "chmod 600",
        ),
    ] {
        account
            .fails(&format!("{url}&{options}"), InvalidInput, phrase)
            .await;
    }
    let account = trusting(&certificates);
    account.write(".postgresql/root.crl", "");
    account
        .fails(&url, InvalidInput, "revocation lists are not supported")
        .await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_client_certificate_is_presented_from_options_or_default_files() {
    let url = url_of_role_that("needs_certificate") + "?sslmode=require";
    let naming = |pair: &Certificates| {
        format!(
            "{url}&sslcert={}&sslkey={}",
            pair.client_cert().display(),
            pair.client_key().display()
        )
    };
    let (account, ours) = (Account::new(), Postgres::shared().certificates());
    let subject = "SELECT client_dn FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    account
        .fails(&url, Denied, "requires a valid client certificate")
        .await;
    assert_eq!(account.ask(&naming(ours), subject).await, "/CN=client");

    account.copy(&ours.client_cert(), ".postgresql/postgresql.crt");
    account.copy(&ours.client_key(), ".postgresql/postgresql.key");
    assert_eq!(account.ask(&url, subject).await, "/CN=client");
    assert!(
        account
            .connect(&naming(&Certificates::new(&[])))
            .await
            .is_err()
    );
}

#[tokio::test]
#[ignore = "needs Postgres, openssl and faketime"]
async fn a_self_signed_certificate_can_be_its_own_ca_until_it_expires() {
    let folder = Scratch::unprivileged("self-signed");
    let (cert, key) = (folder.write("cert", ""), folder.write("key", ""));
    let issue = |clock: &str| {
        let mut openssl = Command::new(find("faketime", "faketime"));
        openssl.args([
            clock, "openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=db",
        ]);
        openssl.args(["-addext", "subjectAltName=DNS:localhost", "-out"]);
        output(openssl.arg(&cert).arg("-keyout").arg(&key));
    };
    issue("1 day ago");
    let (cert, key) = (cert.display(), key.display());
    let postgres =
        Postgres::start_with(&format!("ssl_cert_file = '{cert}'\nssl_key_file = '{key}'"));
    let (account, options) = (
        Account::new(),
        format!("sslmode=verify-full&sslrootcert={cert}"),
    );
    assert_eq!(
        account
            .ask(&url(&postgres, "localhost", &options), ENCRYPTED)
            .await,
        "true"
    );
    account
        .fails(
            &url(&postgres, "127.0.0.1", &options),
            Denied,
            "another host name",
        )
        .await;

    issue("1 day ago");
    account
        .fails(
            &url(&postgres, "localhost", &options),
            Denied,
            "not signed by a trusted CA",
        )
        .await;
    issue("3 days ago");
    postgres.restart();
    account
        .fails(&url(&postgres, "localhost", &options), Denied, "expired")
        .await;
}
