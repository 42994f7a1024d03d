//! Kubeconfigs, logins and refusals.

use std::fs;
use std::path::Path;

use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fencepost::{ErrorKind, Store};
use testkit::Certificates;
use testkit::kubernetes::Kubernetes;

use super::KubernetesSite;
use crate::stores::documents::{lock_once, refused};
use crate::support::*;

impl KubernetesSite {
    fn url_with(&self, file: &Path) -> String {
        format!("k8s://{}?kubeconfig={}", self.namespace, file.display())
    }

    fn url_as(&self, user: &str) -> String {
        self.url_with(&self.cluster.kubeconfig(user))
    }

    /// With one change to a kubeconfig that works.
    fn url_but(&self, old: &str, new: &str) -> String {
        let file = self
            .cluster
            .kubeconfig(&format!("token: {}", Kubernetes::TOKEN));
        let text = fs::read_to_string(&file).unwrap();
        assert!(text.contains(old));
        fs::write(&file, text.replace(old, new)).unwrap();
        self.url_with(&file)
    }
}

fn plugin(script: &str) -> String {
    format!("exec: {{ command: sh, args: [-c, {script:?}], env: [{{ name: WORD, value: open }}] }}")
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn each_refusal_has_its_own_message() {
    let site = KubernetesSite::new();
    let stranger = format!("token: {}", Kubernetes::STRANGER_TOKEN);
    let (own_ca, other) = (site.cluster.certificates().ca(), Certificates::new(&[]));
    let other_ca = site.url_but(own_ca.to_str().unwrap(), other.ca().to_str().unwrap());
    for (url, kind, words) in [
        (
            site.url_as("token: wrong-sesame"),
            ErrorKind::Denied,
            "rejected the credentials",
        ),
        (site.url_as(&stranger), ErrorKind::Denied, "needs a Role"),
        (
            site.cluster.url("missing"),
            ErrorKind::Unfit,
            "create the namespace",
        ),
        (other_ca, ErrorKind::Denied, "trusted CA"),
        (
            site.url_as(&plugin("echo sesame; echo expired >&2; exit 1")),
            ErrorKind::Denied,
            "expired",
        ),
        (
            site.url_as(&plugin("echo sesame")),
            ErrorKind::Denied,
            "no ExecCredential",
        ),
        (
            site.url_as("token: [sesame"),
            ErrorKind::InvalidInput,
            "malformed",
        ),
        (
            site.url_as("token: sesame, as: admin"),
            ErrorKind::InvalidInput,
            "not supported",
        ),
        (
            site.url() + "&context=other",
            ErrorKind::InvalidInput,
            "no context \"other\"",
        ),
        (
            site.url_with(Path::new("/missing")),
            ErrorKind::InvalidInput,
            "no kubeconfig",
        ),
    ] {
        refused(&url, kind, words).await;
    }
}

/// The real server throttles only under a load that would fail the other tests.
#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn throttling_is_named() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let refuse = async || {
        (
            StatusCode::TOO_MANY_REQUESTS,
            "Too many requests, please try again later.",
        )
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(refuse)).into_future());
    let url = Kubernetes::shared().url_at(&server, "jobs");
    refused(&url, ErrorKind::Unreachable, "throttling").await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn each_way_of_logging_in_works() {
    let site = KubernetesSite::new();
    let files = site.cluster.certificates();
    let (ca, cert, key) = (files.ca(), files.client_cert(), files.client_key());
    let data = |path: &Path| STANDARD.encode(fs::read(path).unwrap());
    let ca_line = format!("certificate-authority: {}", ca.display());
    let printing = r#"echo "{\"status\": {\"token\": \"$WORD-sesame\"}}""#;
    for url in [
        site.url_as(&format!(
            "client-certificate: {}, client-key: {}",
            cert.display(),
            key.display()
        )),
        site.url_as(&format!(
            "client-certificate-data: {}, client-key-data: {}",
            data(&cert),
            data(&key)
        )),
        site.url_as(&plugin(printing)),
        site.url_but(
            &ca_line,
            &format!("certificate-authority-data: {}", data(&ca)),
        ),
        site.url_but(&ca_line, "insecure-skip-tls-verify: true"),
        site.url_but(
            "server: https://127.0.0.1",
            "tls-server-name: 127.0.0.1\n    server: https://localhost",
        ),
    ] {
        lock_once(&url).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_token_that_is_about_to_expire_is_replaced() {
    let site = KubernetesSite::new();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("credential");
    let give = |token: &str| {
        let status =
            serde_json::json!({ "token": token, "expirationTimestamp": "2020-01-01T00:00:00Z" });
        fs::write(&file, serde_json::json!({ "status": status }).to_string()).unwrap();
    };
    give(Kubernetes::TOKEN);
    let url = site.url_as(&plugin(&format!("cat {}", file.display())));
    let store = Store::open(&url).await.unwrap();
    give(Kubernetes::STRANGER_TOKEN);
    testkit::eventually("the new token is used", || async {
        store
            .list("")
            .await
            .is_err_and(|error| error.to_string().contains("stranger"))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn files_merge_and_the_url_keeps_its_context_when_the_current_one_changes() {
    let site = KubernetesSite::new();
    let folder = tempfile::tempdir().unwrap();
    let first = folder.path().join("first");
    let choose = |current: &str| {
        let text = format!(
            "current-context: {current}
contexts: [{{ name: me@test, context: {{ cluster: test, user: me, namespace: {} }} }}]
clusters: null
users: [{{ name: me, user: {{ tokenFile: token }} }}]",
            site.namespace
        );
        fs::write(&first, text).unwrap();
    };
    choose("me@test");
    fs::write(
        folder.path().join("token"),
        format!("{}\n", Kubernetes::TOKEN),
    )
    .unwrap();
    let second = site.cluster.kubeconfig("token: wrong");
    let url = format!(
        "k8s://?kubeconfig={}:/missing:{}",
        first.display(),
        second.display()
    );
    let store = Store::open(&url).await.unwrap();
    let _held = hold(&store, "a", LONG).await;
    assert_eq!(states(&open(&site).await, "a").await.len(), 1);

    choose("test");
    refused(&url, ErrorKind::Denied, "credentials").await;
    let child = Store::open(store.url()).await.unwrap();
    assert_eq!(states(&child, "a").await.len(), 1);
}
