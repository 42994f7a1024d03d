//! A primary that Sentinels name.

use fencepost::ErrorKind;
use testkit::redis::{SERVICE, Service, proxies};
use testkit::{Certificates, eventually, free_port, wait_until};

use super::*;

struct SentinelSite {
    service: &'static Service,
    primary: RedisSite<'static>,
}

impl SentinelSite {
    fn new() -> Self {
        let service = Service::shared();
        let primary = RedisSite::new(&service.servers);
        Self { service, primary }
    }
}

impl Site for SentinelSite {
    fn url(&self) -> String {
        self.service.url(self.primary.database)
    }

    fn leftovers(&self) -> usize {
        self.primary.leftovers()
    }
}

impl RemoteSite for SentinelSite {
    fn link(&self) -> Link {
        let Service { sentinels, servers } = self.service;
        let proxies = proxies(&[sentinels[0].port(), servers[0].port()]);
        let (port, database) = (proxies[0].port(), self.primary.database);
        let url = format!("redis+sentinel://127.0.0.1:{port}/{SERVICE}/{database}");
        Link { url, proxies }
    }

    fn marker(&self, step: Step, _: &str) -> Vec<u8> {
        marker(step)
    }
}

conforms!(
    SentinelSite::new(),
    #[ignore = "needs Redis"]
    [basics, cancellation, holding, detached, once, faults]
);

fn monitor(primary: u16) -> String {
    format!("sentinel monitor {SERVICE} 127.0.0.1 {primary} 1")
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_failover_is_followed_and_loses_only_what_no_replica_had() {
    let service = Service::start(2);
    let (primary, replicas) = service.servers.split_first().unwrap();
    let client = Client::start(service.url(0)).await;
    let names = ["kept", "lost", "job"].map(String::from);
    survives_a_failover(&client.store, primary, replicas, &names).await;
    assert_eq!(
        severity(&client.store, "sentinels", "all 3").await,
        Severity::Ok
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_replaced_primary_is_left_though_it_still_answers_and_a_sentinel_still_names_it() {
    let [old, new] = [(); 2].map(|()| Redis::start());
    let [stale, current] = [(); 2].map(|()| Redis::start_sentinel(&monitor(old.port())));
    let url = format!(
        "redis+sentinel://127.0.0.1:{},127.0.0.1:{}/{SERVICE}",
        stale.port(),
        current.port()
    );
    // Each must stay ignorant of the other, as across a partition.
    old.run(0, &["ACL", "SETUSER", "default", "-publish", "-subscribe"]);
    old.run(0, &["CLIENT", "KILL", "TYPE", "pubsub"]);
    let client = Client::start(url.clone()).await;
    let guard = hold(&client.store, "a", SHORT * 3).await;

    let moved = format!("{}\nsentinel config-epoch {SERVICE} 1", monitor(new.port()));
    current.process().kill();
    let settings = format!("bind 127.0.0.1\nport {}\n{moved}\n", current.port());
    current.process().folder().write("redis.conf", settings);
    current.process().restart();

    let error = soon(guard.lost()).await;
    assert_eq!(error.kind(), ErrorKind::Lost);
    for (store, name) in [
        (client.store.clone(), "b"),
        (Store::open(&url).await.unwrap(), "c"),
    ] {
        let _guard = hold(&store, name, LONG).await;
        assert_eq!(new.run(0, &["EXISTS", &format!("lock:{name}")]), "1");
    }
    let named = stale.run(0, &["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE]);
    assert!(named.ends_with(&old.port().to_string()));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn one_sentinel_is_enough_to_connect_and_none_to_go_on_holding() {
    let service = Service::start(0);
    service.sentinels[0].process().freeze();
    service.sentinels[1].process().kill();
    let client = Client::start(service.url(0)).await;
    let guard = hold(&client.store, "a", SHORT * 3).await;
    let frozen = service.sentinels[0].port().to_string();
    assert_eq!(
        severity(&client.store, "sentinels", &frozen).await,
        Severity::Warning
    );

    service.sentinels[2].process().kill();
    service.sentinels[0].process().kill();
    failure(
        Store::open(&service.url(0)).await,
        ErrorKind::Unreachable,
        "cannot connect to Sentinel at",
    );
    guard.release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_wrong_password_service_or_server_has_its_own_message() {
    let primary = Redis::start_with("requirepass data");
    let settings = format!(
        "{}\nsentinel auth-pass {SERVICE} data",
        monitor(primary.port())
    );
    let [open, alike, apart] = ["", "requirepass data", "requirepass other"]
        .map(|password| Redis::start_sentinel(&format!("{settings}\n{password}")));
    let url = |login: &str, at: &Redis, rest: &str| {
        format!("redis+sentinel://{login}127.0.0.1:{}/{rest}", at.port())
    };
    let holder = Store::open(&url(":data@", &open, "locks/3")).await.unwrap();
    let _guard = hold(&holder, "a", LONG).await;
    let celery = format!("sentinel://:data@127.0.0.1:{}/3", open.port());
    for url in [
        url(":data@", &alike, "locks/3"),
        url(":data@", &apart, "locks/3?sentinel_password=other"),
        format!("{celery};{celery}?master_name=locks"),
        format!("redis-sentinel://data@127.0.0.1:{}/3#locks", open.port()),
        format!("redis://:data@127.0.0.1:{}/3", primary.port()),
    ] {
        let store = Store::open(&url).await.unwrap();
        failure(
            plain(&store, "a", LONG).try_acquire().await,
            ErrorKind::Busy,
            "busy",
        );
    }
    let says = |kind, server: &Redis, what| format!("{kind} at 127.0.0.1:{} {what}", server.port());
    for (url, kind, words) in [
        (
            url("", &open, "locks"),
            ErrorKind::Denied,
            says("Redis", &primary, "needs a password"),
        ),
        (
            url(":hunter2@", &open, "locks"),
            ErrorKind::Denied,
            says("Redis", &primary, "rejected"),
        ),
        (
            url(":data@", &apart, "locks"),
            ErrorKind::Denied,
            "sentinel_password".into(),
        ),
        (
            url(":data@", &apart, "locks?sentinel_password=hunter2"),
            ErrorKind::Denied,
            says("Sentinel", &apart, "rejected"),
        ),
        (
            url(":data@", &open, "Locks"),
            ErrorKind::InvalidInput,
            r#"monitors are ["locks"]"#.into(),
        ),
        (
            url(":data@", &primary, "locks"),
            ErrorKind::Unfit,
            "is not a Sentinel".into(),
        ),
    ] {
        let error = failure(Store::open(&url).await, kind, &words);
        assert!(!error.to_string().contains("hunter2"));
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn tls_covers_the_sentinels_and_a_primary_that_is_known_only_by_its_address() {
    let (files, [data, watch]) = (
        Certificates::new(&["localhost"]),
        [(); 2].map(|()| free_port()),
    );
    let settings = |port| {
        format!(
            "{}\ntls-auth-clients no\ntls-replication yes",
            tls(port, &files)
        )
    };
    let primary = Redis::start_with(&settings(data));
    let _sentinel = Redis::start_sentinel(&format!("{}\n{}", settings(watch), monitor(data)));
    wait_until("both listen", || {
        [data, watch]
            .iter()
            .all(|&port| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok())
    });
    let url = |host| {
        format!(
            "rediss+sentinel://{host}:{watch}/{SERVICE}?cacert={}",
            files.ca().display()
        )
    };
    let guard = hold(&Store::open(&url("localhost")).await.unwrap(), "a", LONG).await;
    eventually("the primary has it", || async {
        primary.run(0, &["EXISTS", "lock:a"]) == "1"
    })
    .await;
    guard.release().await.unwrap();
    failure(
        Store::open(&url("127.0.0.1")).await,
        ErrorKind::Denied,
        "another host name",
    );
}
