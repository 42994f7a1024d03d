//! URLs, TLS and logins.

use std::time::Duration;

use fencepost::{ErrorKind, Severity};
use testkit::{Certificates, free_port};
use tokio::time::sleep;

use super::*;

#[tokio::test]
async fn a_bad_url_is_named() {
    let host = format!("127.0.0.1:{}", free_port());
    for (url, words) in [
        (format!("etcd://{host}?compat=curator"), "it takes etcdctl"),
        (format!("etcd://{host}?ttl=3"), "unknown"),
        (format!("etcd://{host}/a%09b"), "control characters"),
        (format!("etcd://me@{host}"), "both a user and a password"),
        (
            format!("etcd://:hunter2@{host}"),
            "both a user and a password",
        ),
    ] {
        let error = failure(Store::open(&url).await, ErrorKind::InvalidInput, words);
        assert!(!error.to_string().contains("hunter2"));
    }
}

#[tokio::test]
async fn each_endpoint_that_refuses_is_named() {
    let hosts = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let opened = Store::open(&format!("etcd://{}", hosts.join(","))).await;
    for host in hosts {
        failure(
            opened.clone(),
            ErrorKind::Unreachable,
            &format!("{host}: Connection refused"),
        );
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn dead_and_silent_endpoints_are_passed_over() {
    let site = EtcdSite::new();
    let silent = Proxy::to(site.etcd.port());
    silent.black_hole();
    let others = format!("//127.0.0.1:{},127.0.0.1:{},", silent.port(), free_port());
    let store = Store::open(&site.url().replace("//", &others))
        .await
        .unwrap();
    hold(&store, "a", LONG).await.release().await.unwrap();
    let endpoints = finding(&store, "endpoints").await;
    assert_eq!(endpoints.severity(), Severity::Warning);
    assert!(endpoints.detail().contains(&silent.port().to_string()));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn tls_checks_both_ends() {
    let (ours, strangers) = (
        Certificates::new(&["127.0.0.1"]),
        Certificates::new(&["127.0.0.1"]),
    );
    let etcd = Etcd::start_with_tls(&ours);
    let open = async |host: &str, ca: &Certificates, client: Option<&Certificates>| {
        let identity = client.map_or(String::new(), |client| {
            format!(
                "&cert={}&key={}",
                client.client_cert().display(),
                client.client_key().display()
            )
        });
        Store::open(&format!(
            "etcd://{host}:{}?cacert={}{identity}",
            etcd.port(),
            ca.ca().display()
        ))
        .await
    };
    let store = open("127.0.0.1", &ours, Some(&ours)).await.unwrap();
    let guard = hold(&store, "a", SHORT * 2).await;
    guard.while_held(sleep(guard.ttl())).await.unwrap();

    for (host, ca, client, words) in [
        ("localhost", &ours, Some(&ours), "another host name"),
        (
            "127.0.0.1",
            &strangers,
            Some(&ours),
            "not signed by a trusted CA",
        ),
        ("127.0.0.1", &ours, None, "wants a client certificate"),
        (
            "127.0.0.1",
            &ours,
            Some(&strangers),
            "wants a client certificate",
        ),
    ] {
        failure(open(host, ca, client).await, ErrorKind::Denied, words);
    }
    failure(
        Store::open(&etcd.url()).await,
        ErrorKind::Unreachable,
        "tls=true",
    );
}

fn with_login(site: &impl Site, user: &str, password: &str) -> String {
    site.url().replace("//", &format!("//{user}:{password}@"))
}

fn app_site(etcd: &Etcd) -> EtcdSite<'_> {
    EtcdSite {
        prefix: "/app/".into(),
        ..EtcdSite::on(etcd)
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn each_refusal_has_its_own_message() {
    let mut etcd = Etcd::start();
    let early = with_login(&app_site(&etcd), "app", Etcd::PASSWORD);
    let early = Store::open(&early).await.unwrap();
    etcd.require_login(&[
        ("app", "readwrite", "/app/"),
        ("other", "readwrite", "/other/"),
    ]);
    hold(&early, "a", LONG).await.release().await.unwrap();

    let site = app_site(&etcd);
    for (url, words) in [
        (site.url(), "needs a user and password"),
        (
            with_login(&site, "app", "hunter3"),
            "invalid user ID or password",
        ),
        (
            with_login(&site, "other", Etcd::PASSWORD),
            "permission denied",
        ),
    ] {
        let error = failure(Store::open(&url).await, ErrorKind::Denied, words).to_string();
        assert!(
            error.contains(&etcd.port().to_string()) && !error.contains("hunter"),
            "{error}"
        );
    }
    assert!(!format!("{early:?}").contains("hunter"));
    assert!(
        early
            .examine()
            .await
            .unwrap()
            .iter()
            .all(|finding| { matches!(finding.severity(), Severity::Ok | Severity::Unknown) })
    );
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_reader_can_list_and_check_but_not_lock() {
    let mut etcd = Etcd::start();
    etcd.require_login(&[("app", "readwrite", "/app/"), ("reader", "read", "/app/")]);
    let site = app_site(&etcd);
    let open = async |user| {
        Store::open(&with_login(&site, user, Etcd::PASSWORD))
            .await
            .unwrap()
    };
    let guard = open("app")
        .await
        .lock("a")
        .lock_delay(SHORT)
        .acquire()
        .await
        .unwrap();
    let reader = open("reader").await;
    assert_eq!(
        states(&reader, "").await,
        [fencepost::ContenderState::Holding]
    );
    assert!(reader.is_held(guard.sequencer()).await.unwrap());
    failure(
        reader.lock("b").try_acquire().await,
        ErrorKind::Denied,
        "permission denied",
    );
    failure(
        reader.revoke("a").await,
        ErrorKind::Denied,
        "permission denied",
    );
}

/// Renewals are further apart than an auth token lasts.
async fn outlive_auth_tokens(flags: &[&str]) {
    let mut etcd = Etcd::start_with(flags);
    etcd.require_login(&[("app", "readwrite", "/app/")]);
    let url = with_login(&app_site(&etcd), "app", Etcd::PASSWORD);
    let (ours, theirs) = (
        Store::open(&url).await.unwrap(),
        Store::open(&url).await.unwrap(),
    );
    let guard = hold(&ours, "a", Duration::from_secs(14)).await;
    let work = async {
        guard.while_held(sleep(guard.ttl() + SHORT)).await.unwrap();
        guard.release().await.unwrap();
    };
    let (next, ()) = tokio::join!(hold(&theirs, "a", LONG), work);
    next.release().await.unwrap();
    assert!(
        etcd.server().log().contains("invalid auth token")
            || etcd.server().log().contains("expired"),
        "no token expired"
    );
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_lock_is_held_past_the_life_of_a_simple_auth_token() {
    outlive_auth_tokens(&["--auth-token-ttl=1"]).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_lock_is_held_past_the_life_of_a_signed_auth_token() {
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, "a secret for signing").unwrap();
    let flag = format!(
        "--auth-token=jwt,sign-method=HS256,ttl=3s,priv-key={}",
        key.path().display()
    );
    outlive_auth_tokens(&[&flag]).await;
}
