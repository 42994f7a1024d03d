//! Keys, rights and TLS.

use fencepost::{ErrorKind, Store};
use testkit::Certificates;
use testkit::s3::S3;

use crate::stores::documents::{lock_once, refused};

async fn each_refusal_has_its_own_message(server: &S3) {
    let url = server.url();
    for (old, new, kind, words) in [
        (
            S3::SECRET,
            "wrong-sesame",
            ErrorKind::Denied,
            "rejected the credentials",
        ),
        (
            S3::KEY_ID,
            "nobody",
            ErrorKind::Denied,
            "rejected the credentials",
        ),
        ("@locks", "@missing", ErrorKind::Unfit, "create the bucket"),
    ] {
        refused(&url.replace(old, new), kind, words).await;
    }
    let store = Store::open(&url).await.unwrap();
    assert!(
        !format!("{store} {store:?}").contains(S3::SECRET),
        "{store}"
    );
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn refusals_of_minio() {
    each_refusal_has_its_own_message(S3::shared()).await;
}

#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn refusals_of_seaweedfs() {
    let server = S3::shared_seaweedfs();
    each_refusal_has_its_own_message(server).await;
    let reader = server.url().replace(S3::KEY_ID, S3::READER_KEY_ID);
    refused(&reader, ErrorKind::Denied, "must allow s3:PutObject").await;
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn tls_checks_the_server() {
    let (certificates, stranger) = (Certificates::new(&["127.0.0.1"]), Certificates::new(&[]));
    let ca = certificates.ca();
    let server = S3::start_with_tls(certificates);
    let url = |ca: &std::path::Path| format!("{}&cacert={}", server.url(), ca.display());
    lock_once(&url(&ca)).await.unwrap();
    refused(&url(&stranger.ca()), ErrorKind::Denied, "trusted CA").await;
}
