//! Logins, rights, TLS, and servers that cannot hold locks.

use fencepost::ErrorKind;
use fencepost::once::Schedule;
use futures_util::future::join_all;
use testkit::{Certificates, eventually, free_port};

use super::*;

fn as_user(login: &str, site: &RedisSite) -> String {
    site.url().replace("://", &format!("://{login}@"))
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_wrong_or_missing_password_is_denied_and_never_shown() {
    let (guarded, open) = (Redis::start_with("requirepass s3cr/t"), Redis::shared());
    let site = RedisSite::on(&guarded);
    for (url, words) in [
        (
            as_user(":hunter2", &site),
            "rejected the user name or password",
        ),
        (
            as_user("nobody:hunter2", &site),
            "rejected the user name or password",
        ),
        (
            as_user("hunter2", &site),
            "rejected the user name or password",
        ),
        (site.url(), "needs a password"),
        (as_user(":hunter2", &RedisSite::on(open)), "has no password"),
    ] {
        let error = failure(Store::open(&url).await, ErrorKind::Denied, words).to_string();
        assert!(
            error.contains("127.0.0.1:") && !error.contains("hunter2"),
            "{error}"
        );
    }
    let store = Store::open(&as_user(":s3cr%2Ft", &site)).await.unwrap();
    assert!(!format!("{store:?}").contains("s3cr"));
    hold(&store, "a", LONG).await.release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis and Valkey"]
async fn the_documented_rights_are_enough_with_or_without_channels_on_redis_and_valkey() {
    let users = format!(
        "user deaf on >pw resetchannels {RIGHTS}
         user app on >pw resetchannels {RIGHTS} {CHANNELS} +info
         user reader on >pw ~* +eval +get +select
         user outsider on >pw ~other:* +@all"
    );
    for server in [Redis::start_with(&users), Redis::start_valkey(&users)] {
        let site = RedisSite::on(&server);
        let login = async |user| Store::open(&as_user(user, &site)).await.unwrap();
        let (deaf, app) = (login("deaf:pw").await, login("app:pw").await);
        for store in [&deaf, &app] {
            let guard = hold(store, "a", SHORT * 2).await;
            let work = async {
                guard
                    .while_held(tokio::time::sleep(guard.ttl() / 2))
                    .await
                    .unwrap();
                guard.release().await.unwrap();
            };
            let (_next, ()) = tokio::join!(hold(store, "a", LONG), work);
            assert_eq!(store.list("a").await.unwrap().len(), 1);
            assert_eq!(store.revoke("a").await.unwrap().len(), 1);
            let job = plain(store, "job", LONG).once(Schedule::daily().current().unwrap());
            drop(
                job.run(async |_| Ok::<(), fencepost::Error>(()))
                    .await
                    .unwrap(),
            );
            assert!(store.clear_job("job").await.unwrap());
        }
        assert_eq!(severity(&deaf, "wake-ups", "poll").await, Severity::Warning);
        assert_eq!(
            severity(&deaf, "eviction", "does not show").await,
            Severity::Unknown
        );
        assert_eq!(severity(&app, "wake-ups", "publishes").await, Severity::Ok);
        assert_eq!(severity(&app, "eviction", "no keys").await, Severity::Ok);
        for user in ["reader:pw", "outsider:pw"] {
            let refused = plain(&login(user).await, "b", LONG).acquire().await;
            failure(refused, ErrorKind::Denied, "denies this user");
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn tls_checks_the_ca_and_the_host_name_and_presents_a_client_certificate() {
    let (files, port) = (Certificates::new(&["localhost"]), free_port());
    let [ca, client_cert, client_key] = [files.ca(), files.client_cert(), files.client_key()]
        .map(|path| path.display().to_string());
    let server = Redis::start_with(&tls(port, &files));
    server.run(0, &["PING"]);
    let url = |host: &str, ca: &str| {
        format!("rediss://{host}:{port}?cacert={ca}&cert={client_cert}&key={client_key}")
    };

    let store = Store::open(&url("localhost", &ca)).await.unwrap();
    let guard = hold(&store, "a", LONG).await;
    let release = async {
        eventually("the waiter listens", || async {
            !server.run(0, &["PUBSUB", "CHANNELS"]).is_empty()
        })
        .await;
        guard.release().await.unwrap();
    };
    drop(tokio::join!(hold(&store, "a", LONG), release));

    failure(
        Store::open(&url("127.0.0.1", &ca)).await,
        ErrorKind::Denied,
        "another host name",
    );
    let strangers = Certificates::new(&["localhost"]);
    let untrusted = url("localhost", &strangers.ca().display().to_string());
    failure(
        Store::open(&untrusted).await,
        ErrorKind::Denied,
        "trusted CA",
    );
    let anonymous = Store::open(&format!("rediss://localhost:{port}?cacert={ca}")).await;
    assert!(
        anonymous
            .unwrap_err()
            .to_string()
            .contains("client certificate")
    );
    let in_clear = Store::open(&format!("redis://localhost:{port}")).await;
    failure(in_clear, ErrorKind::Unreachable, "rediss://");
    let to_plain = format!("rediss://localhost:{}?cacert={ca}", server.port());
    failure(
        Store::open(&to_plain).await,
        ErrorKind::Unreachable,
        "agree on TLS",
    );
}

#[tokio::test]
#[ignore = "needs Redis and Valkey"]
async fn a_replica_and_a_sentinel_are_named_on_redis_and_valkey() {
    let replica = format!("replicaof 127.0.0.1 {}", free_port());
    // It may be about to be promoted.
    let replicas = [Redis::start_with(&replica), Redis::start_valkey(&replica)];
    for opened in join_all(replicas.iter().map(async |it| Store::open(&it.url()).await)).await {
        failure(opened, ErrorKind::Unreachable, "is a replica");
    }
    let sentinel = Redis::start_sentinel("");
    failure(
        Store::open(&sentinel.url()).await,
        ErrorKind::Unfit,
        "redis+sentinel://",
    );
    let beyond = url([Redis::shared().port()], 99_999);
    failure(
        Store::open(&beyond).await,
        ErrorKind::InvalidInput,
        "no such database",
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redlock_uses_tls_and_the_password_on_every_node() {
    let (files, ports) = (
        Certificates::new(&["127.0.0.1"]),
        [(); 3].map(|()| free_port()),
    );
    let settings = |port| format!("{}\ntls-auth-clients no\nrequirepass pw", tls(port, &files));
    let _nodes = ports.map(|port| Redis::start_with(&settings(port)));
    let url = format!("{}?cacert={}", url(ports, 1), files.ca().display());
    let login = |password| url.replace("://", &format!("://:{password}@"));
    eventually("all nodes listen", || async {
        ports
            .iter()
            .all(|&port| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok())
    })
    .await;
    let store = Store::open(&login("pw")).await.unwrap();
    hold(&store, "a", LONG).await.release().await.unwrap();
    failure(
        Store::open(&login("other")).await,
        ErrorKind::Denied,
        "rejected",
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_urls_of_other_clients_reach_the_same_lock() {
    let (files, tls_port) = (Certificates::new(&["localhost"]), free_port());
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("redis.sock").display().to_string();
    let server = Redis::start_with(&format!(
        "{}\ntls-auth-clients no\nunixsocket {socket}\nrequirepass pw\nuser open on nopass ~* +@all",
        tls(tls_port, &files)
    ));
    let (plain_host, tls_host) = (
        format!("127.0.0.1:{}", server.port()),
        format!("127.0.0.1:{tls_port}"),
    );
    let ca = files.ca().display().to_string();
    let holder = Store::open(&format!("redis://:pw@{plain_host}/3"))
        .await
        .unwrap();
    let _guard = hold(&holder, "a", LONG).await;
    for url in [
        format!("redis://pw@{plain_host}/3"),
        format!("redis://open@{plain_host}/3"),
        format!("valkey://default:pw@{plain_host}/3?family=0"),
        format!("redis://{plain_host}?db=3&password=pw&socket_timeout=5"),
        format!("unix://:pw@{socket}?db=3"),
        format!("redis+unix://{socket}?db=3&user=default&pass=pw"),
        format!("redis+socket://:pw@{socket}?virtual_host=3"),
        format!("rediss://:pw@{tls_host}/3?ssl_cert_reqs=none"),
        format!("rediss://:pw@{tls_host}/3?ssl_cert_reqs=CERT_NONE"),
        format!("valkeys://:pw@{tls_host}/3?ssl_ca_certs={ca}&ssl_check_hostname=False"),
        format!("redis://:pw@localhost:{tls_port}/3?ssl=True&ssl_ca_certs={ca}"),
    ] {
        let opened = Store::open(&url).await;
        let store = opened.unwrap_or_else(|error| panic!("{url}: {error}"));
        failure(
            plain(&store, "a", LONG).try_acquire().await,
            ErrorKind::Busy,
            "busy",
        );
    }
    let verified =
        format!("rediss://:pw@{tls_host}/3?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={ca}");
    failure(
        Store::open(&verified).await,
        ErrorKind::Denied,
        "another host name",
    );
}
