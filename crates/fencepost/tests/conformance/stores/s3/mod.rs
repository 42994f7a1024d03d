//! The S3 store.

mod access;
mod cost;
mod imitations;

use fencepost::{ErrorKind, Severity, Store};
use testkit::s3::S3;
use testkit::{Proxy, unique};

use super::documents::{marker, severity};
use crate::support::*;

struct S3Site {
    server: &'static S3,
    prefix: String,
}

impl S3Site {
    fn new() -> Self {
        Self::on(S3::shared())
    }

    fn on(server: &'static S3) -> Self {
        let prefix = unique("store");
        Self { server, prefix }
    }
}

impl Site for S3Site {
    fn url(&self) -> String {
        self.server.url_via(self.server.port(), &self.prefix)
    }

    /// The object of an idle lock stays, since it has the last token.
    fn leftovers(&self) -> usize {
        let keys = self.server.keys(&format!("{}/fencepost/l", self.prefix));
        let counts = |body: &&String| {
            ["renewals", "entries", "delays"]
                .iter()
                .any(|word| body.contains(word))
        };
        self.server.get(&keys).iter().filter(counts).count()
    }
}

impl RemoteSite for S3Site {
    fn link(&self) -> Link {
        let proxy = Proxy::to(self.server.port());
        Link {
            url: self.server.url_via(proxy.port(), &self.prefix),
            proxies: vec![proxy],
        }
    }

    fn marker(&self, step: Step, lock: &str) -> Vec<u8> {
        marker(step, lock).into()
    }
}

super::documents::quick_cases!({#[ignore = "needs MinIO"]} S3Site::new());

/// Named so that only the release check runs it.
mod second_server {
    use super::*;

    conforms!(
        S3Site::new(),
        #[ignore = "needs MinIO"]
        [
            basics,
            cancellation,
            detached,
            holding,
            once,
            tokens,
            queue,
            modes,
            faults,
            revival
        ]
    );
}

mod seaweedfs {
    use super::*;

    cases!(queue {#[ignore = "needs SeaweedFS"]} S3Site::on(S3::shared_seaweedfs()));

    mod second_server {
        use super::*;

        conforms!(
            S3Site::on(S3::shared_seaweedfs()),
            #[ignore = "needs SeaweedFS"]
            [
                basics,
                cancellation,
                detached,
                holding,
                once,
                tokens,
                queue,
                modes,
                faults,
                revival
            ]
        );

        #[tokio::test]
        #[ignore = "needs SeaweedFS"]
        async fn a_listing_goes_past_one_page() {
            let site = S3Site::on(S3::shared_seaweedfs());
            crate::stores::documents::all_are_listed(&site, 1005).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_guard_dropped_at_shutdown_is_released() {
    crate::suites::cancellation::a_guard_dropped_at_shutdown_is_released(&S3Site::new()).await;
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn any_prefix_is_a_store_of_its_own() {
    let (server, top) = (S3::shared(), unique("store"));
    let mut guards = Vec::new();
    for rest in ["", "/a", "/a/fencepost", "/é %2B%26%3D%25<"] {
        let url = server.url_via(server.port(), &format!("{top}{rest}"));
        let store = Store::open(&url).await.unwrap();
        guards.push(plain(&store, "a", LONG).try_acquire().await.unwrap());
        assert_eq!(states(&store, "").await.len(), 1, "{rest}");
    }
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn an_endpoint_with_the_bucket_in_it_makes_no_second_store() {
    let (site, port) = (S3Site::new(), S3::shared().port());
    let url = site
        .url()
        .replace(&format!(":{port}"), &format!(":{port}/locks"));
    failure(
        Store::open(&url).await,
        ErrorKind::Unfit,
        "out of the endpoint",
    );
}

#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn doctor_names_versioning_and_a_rule_that_deletes_tokens() {
    let (server, bucket) = (S3::shared_seaweedfs(), unique("bucket").replace('_', "-"));
    server.put(&bucket, "");
    let url = server
        .url_via(server.port(), "team")
        .replace("@locks", &format!("@{bucket}"));
    let store = Store::open(&url).await.unwrap();
    for check in ["versioning", "lifecycle"] {
        assert_eq!(severity(&store, check).await, Severity::Ok, "{check}");
    }
    for (prefix, expected) in [
        ("logs/", Severity::Ok),
        ("team/", Severity::UnfitForCorrectness),
    ] {
        let rules = format!(
            "<LifecycleConfiguration><Rule><ID>old</ID><Status>Enabled</Status>\
             <Filter><Prefix>{prefix}</Prefix></Filter><Expiration><Days>30</Days></Expiration>\
             </Rule></LifecycleConfiguration>"
        );
        server.put(&format!("{bucket}?lifecycle="), &rules);
        assert_eq!(severity(&store, "lifecycle").await, expected, "{prefix}");
    }
    let on = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
    server.put(&format!("{bucket}?versioning="), on);
    assert_eq!(severity(&store, "versioning").await, Severity::Warning);
}
